"""A platform whose headers and errors hold credentials. `CHANGE` edits its code."""

import base64
import json
import os
from datetime import timedelta

from temporalio import activity, client, worker, workflow
from temporalio.api.common.v1 import Payload
from temporalio.common import RetryPolicy
from temporalio.converter import DataConverter, PayloadCodec
from temporalio.exceptions import ActivityError, ApplicationError

SECRETS = {
    "bearer": "caller-s3cret-token",
    "signature": "c2lnbmVkLWJ5LXVz",
    "service": "worker/own+key=7",
    "raw": "hunter2",
    "unnamed": "q8Zr4Lx0Vb7Nw2Kd9Ty5",
    "password": "p4ss-w%40rd",
    "query": "opensesame",
    "in cause": "letmein",
    "in details": "sésame-ouvre-toi",
    "local": "l0cal/passw0rd",
    "as the user": "deploy-key",
}
TENANT = "org_2NzKx8Qw3LmPv7Rt"
ONCE = {
    "start_to_close_timeout": timedelta(seconds=5),
    "retry_policy": RetryPolicy(maximum_attempts=1),
}
to_payload = DataConverter.default.payload_converter.to_payload
from_payload = DataConverter.default.payload_converter.from_payload


def changed(what):
    with workflow.unsafe.sandbox_unrestricted():
        return os.environ.get("CHANGE") == what


class Login(client.Interceptor, worker.Interceptor):
    def intercept_client(self, next):
        return Caller(next)

    def workflow_interceptor_class(self, input):
        return Inbound


class Caller(client.OutboundInterceptor):
    async def start_workflow(self, input):
        claims = base64.b64encode(b'{"plan":"gold"}').decode()
        input.headers = {
            "authorization": to_payload(f"Bearer {SECRETS['bearer']}"),
            "identity": to_payload(f"eyJhbGciOiJIUzI1NiJ9.{claims}.{SECRETS['signature']}"),
            "x-api-key": Payload(data=SECRETS["raw"].encode()),
            "context": to_payload({"locale": "en-GB", "proof": SECRETS["unnamed"]}),
            "tenant-id": to_payload(TENANT),
        }
        return await super().start_workflow(input)


class Inbound(worker.WorkflowInboundInterceptor):
    def init(self, outbound):
        super().init(Outbound(outbound))


class Outbound(worker.WorkflowOutboundInterceptor):
    def start_activity(self, input):
        headers = dict(workflow.info().headers)
        if not changed("no service token"):
            scheme = "Token" if changed("scheme") else "Bearer"
            headers["service-token"] = to_payload(f"{scheme} {SECRETS['service']}")
        if changed("tenant"):
            headers["tenant-id"] = to_payload("globex")
        if changed("another credential"):
            headers["authorization"] = to_payload(
                f"Bearer {from_payload(headers['context'])['proof']}"
            )
        input.headers = headers
        return super().start_activity(input)


@activity.defn
async def connect(database: str) -> None:
    url = f"postgres://app:{SECRETS['password']}@db/{database}?token={SECRETS['query']}"
    others = f"amqp://guest:{SECRETS['in cause']}@queue or https://{SECRETS['as the user']}@git"
    cause = OSError(f"{TENANT} has no route to {others}")
    raise ApplicationError(f"refused: {url}", {"password": SECRETS["in details"]}) from cause


@activity.defn
async def connect_locally() -> None:
    raise OSError(f"redis://:{SECRETS['local']}@cache and postgres://postgres:postgres@db")


@activity.defn
async def alert(text: str) -> None:
    pass


@workflow.defn
class Sync:
    @workflow.run
    async def run(self, database: str) -> str:
        headers = workflow.info().headers
        claims = json.loads(base64.b64decode(from_payload(headers["identity"]).split(".")[1]))
        try:
            await workflow.execute_local_activity(connect_locally, **ONCE)
        except (ActivityError, ApplicationError):
            assert database == "postgres"
        try:
            await workflow.execute_activity(connect, database, **ONCE)
        except ActivityError as error:
            if str(error.cause).startswith("refused: postgres://"):
                text = f"{'Alert' if changed('text') else 'alert'}: {error.cause}"
                await workflow.execute_activity(alert, text, **ONCE)
        return f"{from_payload(headers['tenant-id'])} {claims['plan']}"


class Reversing(PayloadCodec):
    async def encode(self, payloads):
        sealed = (one.SerializeToString()[::-1] for one in payloads)
        return [Payload(metadata={"encoding": b"binary/reversed"}, data=data) for data in sealed]

    async def decode(self, payloads):
        return [
            Payload.FromString(one.data[::-1])
            if one.metadata.get("encoding") == b"binary/reversed"
            else one
            for one in payloads
        ]
