"""One record, as each kind of class that users declare."""

import enum
from dataclasses import dataclass
from typing import Annotated, Literal, NotRequired

from pydantic import BaseModel, Field
from typing_extensions import TypedDict


class Tier(enum.StrEnum):
    FREE = "free"
    PAID = "paid"


@dataclass
class Customer:
    name: str
    email: str
    age: int


class CustomerDict(TypedDict):
    name: str
    email: str
    age: int


class CustomerModel(BaseModel):
    name: str
    email: str
    age: Annotated[int, Field(ge=18, le=99)]


class Address(TypedDict):
    verified: bool
    note: NotRequired[str]


@dataclass
class Account:
    tier: Tier
    state: Annotated[Literal["open", "shut"], "documented"]
    limit: int | None
    addresses: list[Address]
