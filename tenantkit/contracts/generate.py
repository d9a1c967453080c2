"""Seeded, realistic values built from type annotations."""

from __future__ import annotations

import dataclasses
import zlib
from collections.abc import Callable, Mapping
from datetime import date, datetime, time, timedelta
from functools import cache
from typing import Any

from faker import Faker
from faker.providers import BaseProvider
from polyfactory.factories import DataclassFactory

from tenantkit.contracts.validate import bare, field_types
from tenantkit.model.errors import UsageError

_EARLIEST = datetime(2020, 1, 1)  # noqa: DTZ001
_PERIOD_SECONDS = 5 * 365 * 24 * 3600
# A field's name says more than its type. The first ending that fits wins.
_TEXT_FOR: Mapping[str, Callable[[Faker], str]] = {
    "email": lambda fake: fake.email(),
    "company": lambda fake: fake.company(),
    "employer": lambda fake: fake.company(),
    "name": lambda fake: fake.name(),
    "address": lambda fake: fake.street_address(),
    "city": lambda fake: fake.city(),
    "country": lambda fake: fake.country_code(),
    "currency": lambda fake: fake.currency_code(),
    "phone": lambda fake: fake.phone_number(),
    "url": lambda fake: fake.url(),
    "iban": lambda fake: fake.iban(),
    "_id": lambda fake: str(fake.uuid4()),
    "reason": lambda fake: fake.sentence(),
    "message": lambda fake: fake.sentence(),
    "description": lambda fake: fake.sentence(),
}


def generate(hint: Any, seed: str, fixed: Mapping[str, Any]) -> Any:
    """A value of this type, the same for the same seed, with some fields fixed."""
    if hint is None:
        raise UsageError("generates() needs the real step's return type, and it has no annotation")
    if hint is type(None):
        return None
    holder = dataclasses.make_dataclass("Generated", [("value", hint)])
    number = zlib.crc32(seed.encode())
    fake = _faker()
    try:
        factory: Any = DataclassFactory.create_factory(
            holder, __faker__=fake, __allow_none_optionals__=False
        )
        factory.seed_random(number)
        value = _realistic(factory.build().value, fake)
    except Exception as error:
        raise UsageError(f"cannot generate a {hint}: {error}. Use returns() instead.") from error
    declared = field_types(bare(hint))
    if declared and (unknown := sorted(fixed.keys() - declared.keys())):
        raise UsageError(f"{bare(hint).__name__} has no field {', '.join(unknown)}")
    return with_fields(value, fixed)


def fields_of(value: Any) -> dict[str, Any]:
    """The fields of a dataclass, Pydantic model or dict; nothing for any other value."""
    if dataclasses.is_dataclass(value):
        return {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.init}
    if hasattr(value, "model_copy"):
        return {name: getattr(value, name) for name in type(value).model_fields}
    return dict(value) if isinstance(value, dict) else {}


def with_fields(value: Any, changes: Mapping[str, Any]) -> Any:
    """A copy of a dataclass, Pydantic model or dict, with these fields changed."""
    if not changes:
        return value
    if isinstance(value, dict):
        return {**value, **changes}
    if unknown := sorted(changes.keys() - fields_of(value).keys()):
        raise UsageError(f"{type(value).__name__} has no field {', '.join(unknown)}")
    if hasattr(value, "model_copy"):
        return value.model_copy(update=changes)
    return dataclasses.replace(value, **changes)


def _realistic(value: Any, fake: Faker) -> Any:
    if isinstance(value, list):
        return [_realistic(item, fake) for item in value]
    changes = {}
    for name, item in fields_of(value).items():
        maker = next((m for end, m in _TEXT_FOR.items() if str(name).lower().endswith(end)), None)
        # Twenty letters is the filler for an unconstrained str; other text obeys some rule.
        is_filler = type(item) is str and len(item) == 20 and item.isalpha()
        changes[name] = maker(fake) if maker and is_filler else _realistic(item, fake)
    return with_fields(value, changes)


class _FixedPeriod(BaseProvider):
    """Faker counts these back from now, so the same seed would give another value each second."""

    def date_time_between(self) -> datetime:
        return _EARLIEST + timedelta(seconds=self.random_int(0, _PERIOD_SECONDS))

    def date_this_decade(self) -> date:
        return self.date_time_between().date()

    def time_object(self) -> time:
        return self.date_time_between().time()


@cache
def _faker() -> Faker:
    fake = Faker()
    fake.add_provider(_FixedPeriod)
    return fake
