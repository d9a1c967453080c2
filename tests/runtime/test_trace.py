import dataclasses
import io
import logging

from temporalio import activity
from temporalio.api.common.v1 import Payload
from temporalio.converter import DataConverter, PayloadCodec

from tenantkit import Fault, Settings, load_trace, save_trace
from tests.runtime import flows
from tests.runtime.flows import Countdown, Parent, RunStep, Step, greet
from tests.runtime.support import EVERYTHING, HOUR, Greetings, result_of, whole


class Reversing(PayloadCodec):
    async def encode(self, payloads):
        marked = {"encoding": b"binary/reversed"}
        return [Payload(metadata=marked, data=p.SerializeToString()[::-1]) for p in payloads]

    async def decode(self, payloads):
        return [Payload.FromString(payload.data[::-1]) for payload in payloads]


ENCODED = {"data_converter": dataclasses.replace(DataConverter.default, payload_codec=Reversing())}


def data_of(holder, role):
    return [value.data for value in holder.values if value.role == role]


async def test_a_trace_follows_continue_as_new_and_children(tenant_harness):
    async with tenant_harness(**EVERYTHING) as kit:
        await result_of(kit, Countdown, 2)

    first, second, child = kit.trace.runs
    assert [run.status for run in kit.trace.runs] == ["continued", "completed", "completed"]
    assert (second.previous_run_id, child.parent_run_id) == (first.run_id, second.run_id)
    [call] = kit.trace.calls
    assert (call.run_id, whole(HOUR, call.started - first.events[0].time)) == (child.run_id, 2)
    assert [(verdict.check, verdict.status) for verdict in kit.verdicts] == [("replay", "held")]


async def test_a_trace_is_decoded_with_the_users_codec(tenant_harness):
    async with tenant_harness(**EVERYTHING, client_options=ENCODED) as kit:
        kit.stub(flows.Child, when=lambda name: name == "bob").returns("stubbed")
        await result_of(kit, Parent, Step("Child", "ada"))
        assert await result_of(kit, Parent, Step("Child", "bob")) == "stubbed"

    assert b"child says" not in kit.histories[0].events[-1].SerializeToString()
    assert data_of(kit.trace.runs[0].events[-1], "result") == ["child says hello ada"]
    assert data_of(kit.trace.calls[0], "input") == ["ada"]


async def test_a_trace_holds_what_histories_omit_and_survives_saving(tenant_harness, tmp_path):
    async with tenant_harness(Greetings()) as kit:
        kit.inject(Fault("fail", greet))
        case = await kit.start("acme", steps=[Step(), Step(local=True)])
        await case.result()

    save_trace(kit.trace, tmp_path / "trace.json")
    trace = load_trace(tmp_path / "trace.json")

    assert trace == kit.trace
    failed, _, local = trace.calls
    assert (failed.status, local.kind) == ("failed", "local-activity")
    assert case.case.canary in data_of(local, "input")[0]


async def test_log_lines_are_recorded_but_not_made_louder(tenant_harness, monkeypatch):
    def chatty(name):
        activity.logger.info("a detail")
        activity.logger.warning("a warning")
        return name

    console, root = io.StringIO(), logging.getLogger()
    monkeypatch.setattr(root, "handlers", [logging.StreamHandler(console)])
    monkeypatch.setattr(root, "level", logging.WARNING)
    async with tenant_harness(**EVERYTHING, settings=Settings(show_values=True)) as kit:
        kit.stub(greet).runs(chatty)
        await result_of(kit, RunStep, Step())

    recorded = str([message.values for message in kit.trace.messages if message.kind == "log"])
    assert ("a detail" in recorded, "a warning" in recorded) == (True, True)
    assert ("a detail" in console.getvalue(), "a warning" in console.getvalue()) == (False, True)


async def test_the_same_seed_gives_the_same_data(tenant_harness):
    async def greetings(seed):
        async with tenant_harness(Greetings(), settings=Settings(seed=seed)) as kit:
            return [await (await kit.start(tenant)).result() for tenant in ("acme", "globex")]

    first, again, other = await greetings(1), await greetings(1), await greetings(2)

    assert first == again != other
    assert first[0] != first[1]
