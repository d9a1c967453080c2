from datetime import timedelta
from typing import Any, Literal, NotRequired, Required

import pytest
from temporalio import activity, workflow
from temporalio.contrib.pydantic import pydantic_data_converter
from temporalio.converter import DataConverter
from temporalio.worker import UnsandboxedWorkflowRunner
from typing_extensions import TypedDict

from tenantkit import CheckFailed
from tenantkit.contracts.validate import arguments_problem, result_problem
from tenantkit.sdk.definitions import Signature
from tests.contracts.shapes import Address, Customer, CustomerDict, CustomerModel

GOOD = {"name": "Ada", "email": "ada@example.com", "age": 36}
BAD = {
    "missing": {"name": "Ada", "email": "ada@example.com"},
    "wrong type": GOOD | {"age": "old"},
    "none": GOOD | {"age": None},
}
KINDS = {"dataclass": Customer, "typed dict": CustomerDict, "pydantic": CustomerModel}


def converter_for(kind):
    return pydantic_data_converter if kind is CustomerModel else DataConverter.default


def problems(value, hint, converter=DataConverter.default):
    """As a result, and as an argument."""
    signature, payloads = Signature("step", False, [hint], hint), converter.payload_converter
    return (
        result_problem(value, signature, payloads),
        arguments_problem(payloads.to_payloads([value]), signature, payloads),
    )


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
def test_a_value_that_fits_has_no_problem(kind):
    assert problems(GOOD, kind, converter_for(kind)) == (None, None)
    assert problems([GOOD], list[kind] | None, converter_for(kind)) == (None, None)


@pytest.mark.parametrize("value", BAD.values(), ids=BAD)
@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
def test_a_bad_field_is_named_however_deep_it_lies(kind, value):
    nested = [(value, kind), ([value], list[kind]), ({"a": value}, dict[str, kind])]
    nested += [({"a": [value]}, dict[str, list[kind | None]]), ((value,), tuple[kind, ...])]
    for held, hint in [*nested, (value, kind | None)]:
        for problem in problems(held, hint, converter_for(kind)):
            assert "age" in problem.replace("message", ""), hint


@pytest.mark.parametrize("hint", [Customer, str, list[str | None], dict[str, Any], Literal["a"]])
def test_none_is_refused_where_the_type_does_not_allow_it(hint):
    assert all(problems(None, hint))


@pytest.mark.parametrize("hint", [None, Any, type(None), Customer | None, Literal["a", None]])
def test_none_passes_where_the_type_allows_it(hint):
    assert problems(None, hint) == (None, None)


class Postponed(TypedDict):
    note: "NotRequired[str]"


class Partial(TypedDict, total=False):
    key: "Required[str]"


def test_only_required_keys_must_be_there_even_under_postponed_annotations():
    assert problems({"verified": True}, Address) == problems({}, Postponed) == (None, None)
    assert problems({}, Partial)[0] == "Partial lacks the required field key"


def test_a_result_that_cannot_be_serialised_is_a_problem():
    signature = Signature("step", False, [], None)
    problem = result_problem(object(), signature, DataConverter.default.payload_converter)
    assert problem.startswith("it cannot be serialised")


@workflow.defn
class Onboard:
    @workflow.run
    async def run(self, customer: Any) -> Any:
        timeout = timedelta(seconds=30)
        return await workflow.execute_activity("enrol", customer, start_to_close_timeout=timeout)


def harness_for(tenant_harness, kind, **options):
    @activity.defn
    async def enrol(customer: kind) -> kind:
        return customer

    return tenant_harness(
        workflows=[Onboard],
        activities=[enrol],
        client_options={"data_converter": converter_for(kind)},
        worker_options={"workflow_runner": UnsandboxedWorkflowRunner()},
        **options,
    )


async def onboard(harness, customer, answer):
    async with harness as kit:
        answer(kit.stub("enrol"))
        return await (await kit.start_workflow(Onboard, customer)).result()


@pytest.mark.parametrize(("kind", "value"), list(zip(KINDS.values(), BAD.values(), strict=True)))
@pytest.mark.parametrize("side", ["result", "arguments"])
async def test_a_broken_contract_fails_at_once_naming_step_and_field(
    tenant_harness, kind, value, side
):
    sent, returned = (GOOD, value) if side == "result" else (value, GOOD)
    with pytest.raises(CheckFailed, match=r"enrol.*\bage\b") as failure:
        await onboard(harness_for(tenant_harness, kind), sent, lambda stub: stub.returns(returned))
    assert failure.value.codes == {f"contract/{side}"}


async def test_a_generated_stub_gives_the_same_value_for_the_same_seed(tenant_harness):
    first, second = [
        await onboard(
            harness_for(tenant_harness, CustomerModel), GOOD, lambda stub: stub.generates(age=40)
        )
        for _ in range(2)
    ]
    assert first == second != GOOD
    assert first["age"] == 40
    assert "@" in first["email"]
