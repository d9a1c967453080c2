"""A trace is judged by the prices that it is given, whether it is live or was saved."""

import dataclasses
import functools
from datetime import UTC, datetime
from pathlib import Path

import pytest

import tenantkit
from tenantkit import Call, Policy, Tenant, Trace, UsageError
from tenantkit.checks import Value, check_budget
from tenantkit.model.answers import answers_of, ask
from tenantkit.model.store import as_loaded

RATES = {"page": 1}


@dataclasses.dataclass
class Job:
    pages: int

    def size(self):
        return self.pages


def by_field(rates):
    return lambda call: call.args[0].pages * rates["page"]


def by_method(rates):
    return lambda call: call.args[0].size() * rates["page"]


def by_class(rates):
    return lambda call: rates["page"] * 3 if isinstance(call.args[0], Job) else 0


def by_partial(rates):
    return functools.partial(lambda given, call: call.args[0].size() * given["page"], rates)


def by_global(call):
    return call.args[0].size() * RATES["page"]


def recorded(price, folder):
    """A live trace of one job of three pages, and the same once it has been saved and loaded."""
    call = Call(
        name="print",
        tenant="t",
        status="completed",
        started=datetime(2030, 1, 1, tzinfo=UTC),
        args=(Job(3),),
        values=(Value("input", "0", {"pages": 3}),),
    )
    answers = answers_of([price], call, as_loaded(call))
    trace = Trace(calls=(dataclasses.replace(call, answers=tuple(answers.items())),))
    tenantkit.save_trace(trace, folder / "trace.json")
    return trace, tenantkit.load_trace(folder / "trace.json")


def status(trace, price):
    policy = Policy(tenants=[Tenant("t", budget=5)], costs={"print": price})
    return check_budget(trace, policy).status


@pytest.mark.parametrize("priced", [by_field, by_method, by_class, by_partial])
def test_other_prices_count_live_and_the_same_ones_once_loaded(priced, tmp_path):
    live, loaded = recorded(priced({"page": 9}), tmp_path)

    assert status(live, priced({"page": 1})) == "held"
    assert status(loaded, priced({"page": 9})) == "violated"


def test_a_loaded_trace_is_priced_anew(tmp_path):
    _, loaded = recorded(by_field({"page": 1}), tmp_path)

    assert status(loaded, by_field({"page": 9})) == "violated"


@pytest.mark.parametrize("priced", [by_method, by_partial, lambda rates: by_global])
def test_a_new_price_that_cannot_be_worked_out_is_an_error(priced, tmp_path, monkeypatch):
    _, loaded = recorded(priced(RATES), tmp_path)
    assert status(loaded, priced(RATES)) == "held"
    monkeypatch.setitem(RATES, "page", 9)

    with pytest.raises(UsageError, match="the price of print"):
        status(loaded, priced(RATES))


def test_a_stored_answer_is_not_given_for_another_function():
    trace = tenantkit.load_trace(Path(__file__).parents[1] / "api/stored" / "trace-2.json")
    [call] = (call for call in trace.calls if call.answers)

    assert ask(lambda call: 7, call) == 7
