from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from decimal import Decimal
from uuid import UUID

import pytest
from temporalio.contrib.pydantic import pydantic_data_converter

from tenantkit import UsageError
from tenantkit.contracts.generate import fields_of, generate
from tenantkit.contracts.validate import result_problem
from tenantkit.contracts.variations import ABSENT, changed, variations
from tenantkit.sdk.definitions import Signature
from tests.contracts.shapes import Account, Customer, CustomerDict, CustomerModel, Tier

RECORDS = [Customer, CustomerDict, CustomerModel]


@dataclass
class Invoice:
    number: UUID
    issued: datetime
    due: date
    grace: timedelta
    total: Decimal
    customer: CustomerModel
    by_site: dict[str, Customer]


def test_dates_come_from_a_fixed_period_and_not_from_today():
    invoices = [generate(Invoice, str(seed), {}) for seed in range(20)]

    assert {moment.year for i in invoices for moment in (i.issued, i.due)} <= set(range(2020, 2025))


@pytest.mark.parametrize("hint", [*RECORDS, Account, Invoice, list[Customer], str, int])
def test_values_fit_their_type_and_depend_only_on_the_seed(hint):
    values = [generate(hint, str(seed), {}) for seed in range(5)]
    assert values == [generate(hint, str(seed), {}) for seed in range(5)]
    assert values[0] != values[1]
    signature = Signature("step", False, [], hint)
    for value in values:
        assert result_problem(value, signature, pydantic_data_converter.payload_converter) is None


@pytest.mark.parametrize("hint", RECORDS)
def test_fields_look_like_their_names_and_can_be_fixed(hint):
    fields = fields_of(generate(hint, "seed", {"age": 40}))
    assert " " in fields["name"]
    assert "@" in fields["email"]
    assert fields["age"] == 40


@pytest.mark.parametrize("hint", RECORDS)
def test_fixing_a_field_that_does_not_exist_is_refused(hint):
    with pytest.raises(UsageError, match="has no field agge"):
        generate(hint, "seed", {"agge": 40})


def test_what_cannot_be_generated_is_refused_with_the_remedy():
    class Opaque:
        def __init__(self, callback: Callable):
            pass

    with pytest.raises(UsageError, match=r"Use returns\(\) instead"):
        generate(Opaque, "seed", {})
    with pytest.raises(UsageError, match="'Elsewhere' is not defined"):
        generate(list["Elsewhere"], "seed", {})  # noqa: F821
    with pytest.raises(UsageError, match="no annotation"):
        generate(None, "seed", {})


def test_each_enum_literal_boolean_and_optional_is_varied():
    account = Account(Tier.FREE, "open", 5, [{"verified": True, "note": "x"}])
    assert list(variations(account, Account, "seed")) == [
        (("tier",), Tier.PAID),
        (("state",), "shut"),
        (("limit",), None),
        (("addresses", 0, "note"), ABSENT),
        (("addresses", 0, "verified"), False),
    ]


def test_what_is_empty_is_filled():
    found = dict(variations(Account(Tier.FREE, "open", None, [{"verified": True}]), Account, "s"))
    assert isinstance(found["limit",], int)
    assert isinstance(found["addresses", 0, "note"], str)
    [(spot, filled)] = variations(None, CustomerModel | None, "seed")
    assert (spot, type(filled)) == ((), CustomerModel)


def test_a_stubs_dict_is_varied_as_the_declared_type_and_untyped_booleans_by_value():
    plain = {"tier": "free", "state": "open", "limit": 1, "addresses": []}
    assert list(dict(variations(plain, Account, "seed")).values()) == [Tier.PAID, "shut", None]
    assert list(variations({"ok": True, "n": 1}, None, "seed")) == [(("ok",), False)]


def test_a_change_leaves_the_original_alone():
    account = Account(Tier.FREE, "open", 5, [{"verified": True, "note": "x"}])
    assert changed(account, ("addresses", 0, "note"), ABSENT).addresses == [{"verified": True}]
    assert account.addresses == [{"verified": True, "note": "x"}]
