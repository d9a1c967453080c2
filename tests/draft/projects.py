"""Small projects whose tests use the SDK directly, each in another style."""

PRIVATE = ["sk-live-9f8e7d", "ada@corp.example", "Baker Street", "initech", "4111111111111111"]

# Dataclasses, methods, a database from a fixture, a header, a codec, and a signal.
SHOP = {
    "shop": """
import contextvars, dataclasses, sqlite3
from datetime import timedelta
from temporalio import activity, client, converter, workflow
from temporalio.api.common.v1 import Payload

CURRENT = contextvars.ContextVar("current")

@dataclasses.dataclass
class Order:
    org_id: str
    number: str
    email: str
    address: str
    api_token: str
    card: int
    speed: str = "slow"

class Steps:
    def __init__(self, path):
        self.path = path

    @activity.defn
    async def save(self, order: Order) -> None:
        db = sqlite3.connect(self.path)
        with db:
            row = order.org_id, order.number, order.address
            db.execute("INSERT INTO orders (owner, number, address) VALUES (?, ?, ?)", row)
        db.close()

@workflow.defn(sandboxed=False)
class Checkout:
    is_paid = False

    @workflow.signal(name="was paid")
    def paid(self, note: str) -> None:
        self.is_paid = True

    @workflow.run
    async def run(self, order: Order) -> bool:
        await workflow.execute_activity("save", order, start_to_close_timeout=timedelta(minutes=1))
        await workflow.wait_condition(lambda: self.is_paid)
        return order.speed == "express"

class Stamping(client.Interceptor):
    def intercept_client(self, next):
        return _Stamping(next)

class _Stamping(client.OutboundInterceptor):
    async def start_workflow(self, input):
        payload = converter.default().payload_converter.to_payloads([CURRENT.get()])[0]
        input.headers = {"org-id": payload}
        return await super().start_workflow(input)

class Reversing(converter.PayloadCodec):
    def __init__(self, secret):
        self.secret = secret

    async def encode(self, payloads):
        mark = {"encoding": b"reversed"}
        return [Payload(metadata=mark, data=p.SerializeToString()[::-1]) for p in payloads]

    async def decode(self, payloads):
        return [
            Payload.FromString(p.data[::-1]) if p.metadata["encoding"] == b"reversed" else p
            for p in payloads
        ]

async def place(temporal, order, queue):
    name = f"{order.org_id}:{order.number}"
    return await temporal.start_workflow(Checkout.run, order, id=name, task_queue=queue)
""",
    "conftest": """
import sqlite3, pytest

@pytest.fixture
def database(tmp_path):
    db = sqlite3.connect(tmp_path / "shop.db")
    db.execute("CREATE TABLE orders (owner, number, address)")
    db.close()
    return tmp_path / "shop.db"
""",
    "test_shop": """
import dataclasses, uuid
from temporalio.converter import default
from temporalio.testing import WorkflowEnvironment
from temporalio.worker import Worker
import shop

async def test_checkout(database):
    converter = dataclasses.replace(default(), payload_codec=shop.Reversing("sk-live-9f8e7d"))
    options = {"data_converter": converter, "interceptors": [shop.Stamping()]}
    queue, steps = f"shop-{uuid.uuid4()}", shop.Steps(database)
    async with await WorkflowEnvironment.start_time_skipping(**options) as env:
        parts = {"workflows": [shop.Checkout], "activities": [steps.save]}
        async with Worker(env.client, task_queue=queue, **parts):
            shop.CURRENT.set("initech")
            order = shop.Order(
                "initech", "o-7", "ada@corp.example", "221 Baker Street", "sk-live-9f8e7d",
                4111111111111111, "express",
            )
            handle = await shop.place(env.client, order, queue)
            await handle.signal(shop.Checkout.paid, "by ada@corp.example")
            assert await handle.result()
""",
}

# Bare arguments, pydantic, a dict, a mock inside the test, a mocked host, and awkward names.
MAIL = {
    "mail": """
from datetime import timedelta
import httpx, pydantic
from temporalio import activity, workflow

LOOK_UP = 'look "up"\\n{import os}\\\\'

class Person(pydantic.BaseModel):
    tenant_id: str
    home: pydantic.HttpUrl
    mail: str

@activity.defn
async def send(person: Person, tenant_id: str) -> None:
    async with httpx.AsyncClient() as http:
        await http.post("https://mail.invalid/sk-live-9f8e7d", json={"to": person.mail})

@workflow.defn(name="Greet'\\nraise SystemExit", sandboxed=False)
class Greet:
    @workflow.run
    async def run(self, tenant_id: str, query: dict) -> None:
        limit = {"start_to_close_timeout": timedelta(minutes=1)}
        person = await workflow.execute_activity(LOOK_UP, query, result_type=Person, **limit)
        await workflow.execute_activity(send, args=[person, tenant_id], **limit)
""",
    "test_mail": """
import respx
from temporalio import activity
from temporalio.contrib.pydantic import pydantic_data_converter as converter
from temporalio.testing import WorkflowEnvironment
from temporalio.worker import Worker, workflow_sandbox as sandbox
from mail import LOOK_UP, Greet, Person, send

async def test_greeting():
    @activity.defn(name=LOOK_UP)
    async def look_up(query: dict) -> Person:
        return Person(tenant_id="initech", home="https://corp.example/", mail="ada@corp.example")

    query = {"near": "Baker Street", "seen": {"ada@corp.example": 4111111111111111}}
    async with await WorkflowEnvironment.start_time_skipping(data_converter=converter) as env:
        queue = "q'{0}\\\\"
        rules = sandbox.SandboxRestrictions.default.with_passthrough_modules("respx")
        async with Worker(
            env.client, task_queue=queue, workflows=[Greet], activities=[look_up, send],
            workflow_runner=sandbox.SandboxedWorkflowRunner(restrictions=rules),
        ):
            with respx.mock:
                respx.post(host="mail.invalid")
                await env.client.execute_workflow(
                    Greet.run, args=["initech", query], id="greeting", task_queue=queue
                )
""",
}

# Closures over a dict, a mock that is passed in, and each way to patch.
PRESS = {
    "press": """
import os
from datetime import timedelta
from temporalio import activity, workflow

def rate(): raise ConnectionError("needs the real service")
def tax(): raise ConnectionError("needs the real service")
async def fee(): raise ConnectionError("needs the real service")

def writing(shelf):
    @activity.defn
    async def put(tenant_id: str, doc_id: str, text: str) -> None:
        shelf[tenant_id, doc_id] = text + os.environ["PRESS_TOKEN"]
    return put

def reading(shelf):
    @activity.defn
    async def size(tenant_id: str, doc_id: str, text: str) -> int:
        return len(shelf[tenant_id, doc_id]) * rate() + tax()["percent"] + await fee()
    return size

class Billing:
    def __init__(self, gateway):
        self.gateway = gateway

    @activity.defn
    async def charge(self, tenant_id: str, doc_id: str, text: str) -> str:
        async with self.gateway.session() as session:
            return self.gateway.prefix + (await session.charge(tenant_id)).receipt

@workflow.defn(sandboxed=False)
class Publish:
    @workflow.run
    async def run(self, tenant_id: str, doc_id: str, text: str) -> None:
        for step in ("put", "size", "charge"):
            await workflow.execute_activity(
                step, args=[tenant_id, doc_id, text], start_to_close_timeout=timedelta(minutes=1)
            )
""",
    "test_press": """
from unittest.mock import AsyncMock, MagicMock, patch
from temporalio.testing import WorkflowEnvironment
from temporalio.worker import Worker
import press

@patch.dict("os.environ", PRESS_TOKEN="sk-live-9f8e7d")
@patch("press.tax", autospec=True, return_value={"percent": 7})
async def test_publishing(tax, monkeypatch):
    monkeypatch.setattr("press.rate", MagicMock(return_value=2))
    shelf, gateway = {}, MagicMock(prefix="sk-live-9f8e7d")
    session = gateway.session.return_value.__aenter__.return_value
    session.charge = AsyncMock(return_value=MagicMock(receipt="ada@corp.example"))
    steps = [press.writing(shelf), press.reading(shelf), press.Billing(gateway).charge]
    async with await WorkflowEnvironment.start_time_skipping() as env:
        async with Worker(env.client, task_queue="q", workflows=[press.Publish], activities=steps):
            with patch.object(press, "fee") as fee:
                fee.return_value = 3
                sent = ["initech", "d-1", "Baker Street"]
                await env.client.execute_workflow("Publish", args=sent, id="d", task_queue="q")
""",
}

# unittest, a temporary folder, a query's answer, and two modules that are both `conftest`.
DESK = {
    "desk": """
from datetime import timedelta
from pathlib import Path
from temporalio import activity, workflow

FOLDER, IS_OPEN = "/nowhere", False

@activity.defn
async def file_it(form: dict) -> None:
    assert IS_OPEN
    Path(FOLDER, f"{form['tenant_id']}-{form['form_id']}").write_text(form["text"])

@workflow.defn(sandboxed=False)
class Filing:
    is_confirmed = False

    @workflow.query
    def code(self) -> str:
        return workflow.info().run_id

    @workflow.signal
    def confirm(self, code: str) -> None:
        self.is_confirmed = code == self.code()

    @workflow.run
    async def run(self, form: dict) -> None:
        await workflow.wait_condition(lambda: self.is_confirmed)
        await workflow.execute_activity(file_it, form, start_to_close_timeout=timedelta(minutes=1))
""",
    "tests/conftest": """
import pytest, desk

@pytest.fixture
def opened(monkeypatch):
    monkeypatch.setattr(desk, "IS_OPEN", True)
""",
    "tests/unit/conftest": "",
    "tests/unit/test_nothing": "def test_it(): pass",
    "tests/flows/test_desk": """
import pytest, tempfile, unittest
from unittest.mock import patch
from temporalio.testing import WorkflowEnvironment
from temporalio.worker import Worker
from desk import Filing, file_it

@pytest.mark.usefixtures("opened")
class TestDesk(unittest.IsolatedAsyncioTestCase):
    def setUp(self):
        patch("desk.FOLDER", self.enterContext(tempfile.TemporaryDirectory())).start()
        self.addCleanup(patch.stopall)

    async def test_filing(self):
        form = {"tenant_id": "initech", "form_id": "f-1", "text": "Baker Street"}
        async with await WorkflowEnvironment.start_time_skipping() as env:
            async with Worker(env.client, task_queue="q", workflows=[Filing], activities=[file_it]):
                run = await env.client.start_workflow(Filing.run, form, id="f", task_queue="q")
                await run.signal(Filing.confirm, await run.query(Filing.code))
                await run.result()
""",
}
