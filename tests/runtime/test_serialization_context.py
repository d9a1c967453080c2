"""Converters and codecs whose key depends on the workflow."""

from dataclasses import dataclass
from datetime import timedelta

import pytest
from temporalio import activity, converter, workflow
from temporalio.api.common.v1 import Payload

from tenantkit import Fault, Stuck
from tests.runtime.support import only_finding


@dataclass
class Note:
    text: str


class Bound(converter.WithSerializationContext):
    owner = b""

    def with_context(self, context):
        bound = type(self)()
        bound.owner = (context.workflow_id or "").encode()
        return bound

    def sealed(self, encoding, data):
        return Payload(metadata={"encoding": encoding, "owner": self.owner}, data=data)

    def opened(self, payload):
        if not self.owner or payload.metadata["owner"] != self.owner:
            raise ValueError("this payload is another workflow's")
        return payload.data


class Codec(Bound, converter.PayloadCodec):
    async def encode(self, payloads):
        return [self.sealed(b"binary/sealed", p.SerializeToString()) for p in payloads]

    async def decode(self, payloads):
        return [Payload.FromString(self.opened(payload)) for payload in payloads]


class Notes(Bound, converter.EncodingPayloadConverter):
    encoding = "text/note"

    def to_payload(self, value):
        return self.sealed(b"text/note", value.text.encode()) if isinstance(value, Note) else None

    def from_payload(self, payload, type_hint=None):
        return Note(self.opened(payload).decode())


class WithNotes(converter.CompositePayloadConverter):
    def __init__(self):
        usual = converter.DefaultPayloadConverter.default_encoding_payload_converters
        super().__init__(Notes(), *usual)


CONVERTERS = {
    "converter": converter.DataConverter(payload_converter_class=WithNotes),
    "codec": converter.DataConverter(
        payload_codec=Codec(),
        failure_converter_class=converter.DefaultFailureConverterWithEncodedAttributes,
    ),
}


@activity.defn
async def copy(note: Note) -> Note:
    return note


@workflow.defn(sandboxed=False)
class Copier:
    @workflow.run
    async def run(self, note: Note) -> Note:
        if note.text == "bug":
            raise KeyError("the real bug")
        return await workflow.execute_activity(copy, note, start_to_close_timeout=timedelta(days=1))


@workflow.defn(sandboxed=False)
class Office:
    @workflow.run
    async def run(self, note: Note) -> Note:
        return await workflow.execute_child_workflow(Copier.run, note, id="copier")


@pytest.fixture(params=CONVERTERS)
def harness(request, tenant_harness):
    options = {"data_converter": CONVERTERS[request.param]}
    return tenant_harness(workflows=[Office, Copier], activities=[copy], client_options=options)


@pytest.mark.parametrize("stubbed", [None, copy, Copier])
async def test_a_correct_workflow_passes_and_its_trace_is_readable(harness, stubbed):
    async with harness as kit:
        if stubbed:
            kit.stub(stubbed, when=lambda note: note.text == "hi").returns(Note("hi"))

        assert await kit.execute_workflow(Office, Note("hi")) == Note("hi")

    trace = kit.trace
    holders = [*trace.calls, *trace.messages, *(e for run in trace.runs for e in run.events)]
    values = [value for holder in holders for value in holder.values]
    assert [value for value in values if value.unreadable] == []
    assert [value.data for value in trace.calls[0].values] == [{"text": "hi"}] * 2


async def test_a_bug_in_the_workflow_is_named(harness):
    async with harness as kit:
        with pytest.raises(Stuck) as caught:
            await kit.execute_workflow(Copier, Note("bug"))

    assert "the real bug" in only_finding(caught, "hang/workflow-task-failed").message


async def test_an_injected_task_failure_is_survived(harness):
    async with harness as kit:
        kit.inject(Fault("fail-task"))

        assert await kit.execute_workflow(Copier, Note("hi")) == Note("hi")


async def test_an_incident_is_rerun_with_each_payloads_own_key(tenant_harness):
    options = {"data_converter": CONVERTERS["codec"]}
    parts = {"workflows": [Office, Copier], "activities": [copy], "client_options": options}
    async with tenant_harness(**parts) as kit:
        kit.stub(copy).returns(Note("recorded"))
        await kit.execute_workflow(Office, Note("hi"))
    [office] = [history for history in kit.histories if history.workflow_type == "Office"]

    async with tenant_harness(**parts) as kit:
        assert await (await kit.rerun(office)).result() == Note("recorded")
