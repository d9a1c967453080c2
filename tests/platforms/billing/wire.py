"""What goes over the wire: models, the codec, and the tenant header."""

import dataclasses
import os
from contextvars import ContextVar

from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from pydantic import BaseModel
from temporalio import client, worker
from temporalio.api.common.v1 import Payload
from temporalio.common import SearchAttributeKey
from temporalio.contrib.pydantic import pydantic_data_converter
from temporalio.converter import PayloadCodec

tenant = ContextVar("tenant", default="")
CUSTOMER = SearchAttributeKey.for_keyword("Customer")


class Invoice(BaseModel):
    number: str
    customer: str
    amount: int
    total: int | None = None


class Rating(BaseModel):
    customer: str
    amount: int


class Verdict(BaseModel):
    tenant: str
    desk: str
    approved: bool


class Encryption(PayloadCodec):
    cipher = AESGCM(b"0123456789abcdef")

    async def encode(self, payloads):
        return [self._seal(payload, os.urandom(12)) for payload in payloads]

    async def decode(self, payloads):
        return [
            self._open(p) if p.metadata["encoding"] == b"binary/encrypted" else p for p in payloads
        ]

    def _seal(self, payload, nonce):
        sealed = self.cipher.encrypt(nonce, payload.SerializeToString(), None)
        return Payload(metadata={"encoding": b"binary/encrypted"}, data=nonce + sealed)

    def _open(self, payload):
        return Payload.FromString(self.cipher.decrypt(payload.data[:12], payload.data[12:], None))


CONVERTER = dataclasses.replace(pydantic_data_converter, payload_codec=Encryption())


def stamp(call):
    if tenant.get():
        header = Payload(metadata={"encoding": b"json/plain"}, data=f'"{tenant.get()}"'.encode())
        call.headers = {**call.headers, "x-tenant": header}
    return call


def adopt(call):
    header = call.headers.get("x-tenant")
    tenant.set(header.data.decode().strip('"') if header else "")
    return call


class Propagation(client.Interceptor, worker.Interceptor):
    def intercept_client(self, next):
        return FromClient(next)

    def intercept_activity(self, next):
        return IntoActivity(next)

    def workflow_interceptor_class(self, input):
        return IntoWorkflow


class FromClient(client.OutboundInterceptor):
    async def start_update_with_start_workflow(self, input):
        stamp(input.start_workflow_input)
        stamp(input.update_workflow_input)
        return await super().start_update_with_start_workflow(input)

    async def signal_workflow(self, input):
        await super().signal_workflow(stamp(input))


class IntoActivity(worker.ActivityInboundInterceptor):
    async def execute_activity(self, input):
        return await super().execute_activity(adopt(input))


class IntoWorkflow(worker.WorkflowInboundInterceptor):
    def init(self, outbound):
        super().init(FromWorkflow(outbound))

    async def execute_workflow(self, input):
        return await super().execute_workflow(adopt(input))

    async def handle_signal(self, input):
        await super().handle_signal(adopt(input))


class FromWorkflow(worker.WorkflowOutboundInterceptor):
    def start_activity(self, input):
        return super().start_activity(stamp(input))

    def start_local_activity(self, input):
        return super().start_local_activity(stamp(input))

    async def start_child_workflow(self, input):
        return await super().start_child_workflow(stamp(input))

    def continue_as_new(self, input):
        super().continue_as_new(stamp(input))
