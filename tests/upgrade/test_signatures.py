"""Which edits leave the new code unable to take what the base could send."""

import pytest

from tenantkit.upgrade.signatures import compare_signatures
from tenantkit.upgrade.source.definitions import defined_workflows
from tests.upgrade.copies import copies, line_at

ORDER = """
@workflow.defn
class Order:
    @workflow.run
    async def run(self):
        await workflow.execute_activity(charge)
"""


def charge(old, new):
    return f"{ORDER}@activity.defn\n-def charge{old}: ...\n+def charge{new}: ...\n"


def record(head, *lines):
    body = "".join(f"{line[0].strip()}    {line[1:]}\n" for line in lines)
    return f"{head}\n{body}{charge('(bill: Bill)', '(bill: Bill)')}"


def registering(old, new):
    build = "worker.Worker(client, workflows=[Order], activities="
    lists = f"-{build}{old})\n+{build}{new})"
    return f"{charge('()', '()')}== main.py\nfrom flows import *\nALL = [charge]\n{lists}"


DATACLASS, MODEL = "@dataclass\nclass Bill:", "class Bill(BaseModel):"
SIGNAL = "-    @workflow.signal\n-    def hold(self): ...\n"
TYPES = "from datetime import datetime\nfrom uuid import UUID\n"
STEP = """== marks.py
def step(name=None):
    def apply(f):
        return activity.defn(name=name or f.__name__)(f)
    return apply
def plain(f):
    return step()(f)
def prefixed(name):
    return activity.defn(name='shop.' + name)
class Registry:
    def add(self, f):
        return activity.defn(f)
registry = Registry()
== steps.py
from marks import plain, prefixed, registry, step
"""
AB = ORDER.replace("Order", "Trial")
BROKEN = {
    "str became Kind": "class Kind(enum.StrEnum):\n    A = 'a'" + charge("(a: str)", "(a: Kind)"),
    "str became Literal": charge("(a: str)", "(a: Literal['a'])"),
    "str became UUID": TYPES + charge("(a: str)", "(a: UUID)"),
    "in its keys, str became int": charge("(a: dict[str, int])", "(a: dict[int, int])"),
    "in its keys, Literal['a'] no longer": charge(
        "(a: dict[Literal['a', 'b'], int])", "(a: dict[Literal['a'], int])"
    ),
    "str became bytes": charge("(a: str)", "(a: bytes)"),
    "int became datetime": TYPES + charge("(a: int)", "(a: datetime)"),
    "float became str": charge("(a: tuple[int, float])", "(a: tuple[int, str])"),
    "bool became str": charge("(a: tuple[str, bool])", "(a: list[str])"),
    "2 items became one of 1": charge("(a: tuple[int, int])", "(a: tuple[int])"),
    "mail now requires": f"{ORDER}{STEP}@plain\n-def mail(): ...\n+def mail(to): ...",
    "activity mail was removed": f"{ORDER}{STEP}-@registry.add\ndef mail(): ...",
    "activity post was removed": f"{ORDER}{STEP}-@step('post')\n+@step('send')\ndef mail(): ...",
    "hold of Trial was removed": f"{ORDER}== ab_test.py{AB}{SIGNAL}",
    "Trial was removed": f"from tests.trial import Trial{ORDER}== tests/trial.py\n"
    + AB.replace("@workflow.defn", "-@workflow.defn"),
    "requires the argument b": charge("(a)", "(a, b)"),
    "requires the argument a": charge("(a=1)", "(a)"),
    "fewer arguments": charge("(a, b=1)", "(a)"),
    "the keyword argument b": charge("(a)", "(a, *, b)"),
    "charge was removed from the workers": registering("ALL", "[mail.send]"),
    "no longer takes *a": charge("(*a)", "(a=1)"),
    "get as b what the base sends as a": charge("(a: str, b: str)", "(b: str, a: str)"),
    "Id became int": "from typing import NewType\nfrom uuid import UUID\nId = NewType('Id', UUID)"
    + charge("(a: Id)", "(a: int)"),
    "requires the field due": record(MODEL, " a: int = Field(alias='A')", "+due: int"),
    "no longer has the value 'late'": "class Bill(enum.StrEnum):\n    DUE = enum.auto()\n"
    "-    LATE = enum.auto()" + charge("(a: Bill)", "(a: Bill)"),
    "signal hold of Order now requires": f"{ORDER}        workflow.set_signal_handler('hold', "
    "self.hold)\n-    def hold(self): ...\n+    def hold(self, why): ...",
    "activity Send now requires": f"{ORDER}@activity.defn\nclass Send:\n"
    "-    def __call__(self): ...\n+    def __call__(self, to): ...",
    "activity a.send was removed": f"-APP = 'a'\n+APP = 'b'{ORDER}"
    "@activity.defn(name=f'{APP}.' + 'send')\ndef send(): ...",
    "str became int": charge("(a: str)", "(a: int)"),
    "Optional[str] became str": charge("(a: Optional[str])", "(a: str)"),
    "int became str": charge("(a: 'list[int]')", "(a: list[str])"),
    "the value 'b'": charge("(a: Literal['a', 'b'])", "(a: Literal['a'])"),
    "bill as a dict": f"{DATACLASS}\n    a: int"
    + charge("(bill: Bill)", "(bill: Bill, b=1)").replace("...", "return bill.a"),
    "recorded results": charge("() -> str", "() -> dict"),
    "requires the field tax": record(DATACLASS, " a: int", "+tax: int = field(repr=False)"),
    "requires the field vat": record(MODEL, " a: int", "+vat: int = Field(..., gt=0)"),
    "requires the field fee": record("class Bill(TypedDict):", " a: int", "+fee: int"),
    "field a of Bill became b": record(DATACLASS, "-a: int = 0", "+b: int = 0"),
    "refuses the field b": record(MODEL, " model_config = {'extra': 'forbid'}", "-b: int"),
    "in Bill.lines, in Line.n": "@dataclass\nclass Line:\n-    n: str\n+    n: int\n"
    + record(DATACLASS, " parent: 'Bill | None'", " lines: list[Line]"),
    "no longer has the value 2": "class Bill(enum.IntEnum):\n    A = 1\n-    B = 2\n"
    + charge("(a: Bill)", "(a: Bill)"),
    "signal hold of Order was removed": ORDER + SIGNAL,
    "query state of Order was removed": "class Base:\n    @workflow.query\n"
    "-    def state(self): ..."
    "\n+    def status(self): ..." + ORDER.replace("Order", "Order(Base)"),
    "update (dynamic) of Order": ORDER + SIGNAL.replace("signal", "update(dynamic=True)"),
    "workflow Order now requires": ORDER.replace(
        "    async def run(self):", "-    async def run(self):\n+    async def run(self, a):"
    ),
    "workflow order was removed": "-NAME = 'order'\n+NAME = 'sale'"
    + ORDER.replace("defn", "defn(name=NAME)"),
    "activity send now requires": f"from temporalio.activity import defn as step{ORDER}"
    "class Mail:\n    @step\n-    def send(self): ...\n+    def send(self, to): ...",
    "activity charge now requires": charge("(a)", "(a, b)")
    + "== test_it.py\n@activity.defn\ndef charge(a): ...",
    "activity charge was removed": f"{ORDER}-@activity.defn\n-def charge(): ...\n"
    "== tests/mocks.py\n@activity.defn\ndef charge(): ...",
    "Order was removed": f"== test_it.py{ORDER}{SIGNAL}",
}


@pytest.mark.parametrize(("said", "text"), BROKEN.items(), ids=BROKEN)
def test_a_broken_signature_is_a_violation(tmp_path, said, text):
    old, new = copies(tmp_path, text)

    (found,) = compare_signatures(old, new)

    assert (found.code, found.severity) == ("upgrade/signature", "violation")
    assert said in found.message
    assert line_at(old if "removed" in found.message else new, found.location).startswith(
        ("def ", "async def ", "class ")
    )


SAFE = {
    "a default": charge("(a)", "(a, b=1)"),
    "a renamed parameter": charge("(a: str)", "(b: str)"),
    "wider types": charge("(a: int, b: str, c: list[int])", "(a: float, b: str | None, c: list)"),
    "types that reading cannot judge": charge("(a: str, b, c: dict)", "(a: Id, b: int, c: Bill)"),
    "values that are sent as text": TYPES
    + charge("(a: UUID, b: datetime, c: Literal['a'])", "(a: str, b: str, c: str)"),
    "a default that is made": record(MODEL, " a: list = Field(default_factory=lambda: [])"),
    "keys that are read as text": charge("(a: dict[int, int])", "(a: dict[str, int])"),
    "a wider tuple": charge("(a: tuple[int, int])", "(a: tuple[float, ...])"),
    "a looser bound": record(MODEL, "-a: int = Field(gt=1)", "+a: int = Field(ge=0, title='A')"),
    "an alias beside the name": record(
        MODEL, " model_config = {'populate_by_name': True}", "-a: int", "+a: int = Field(alias='A')"
    ),
    "a renamed function behind a decorator": f"{ORDER}{STEP}@step('post')\n"
    "-def mail(): ...\n+def send(): ...",
    "a workflow that went with its test": f"{ORDER}== test_it.py\ndef test_it(): ..."
    + AB.replace("@workflow.defn", "-@workflow.defn"),
    "a result where there was none": charge("() -> None", "() -> str"),
    "a result that is read by name": charge("() -> str", "() -> int").replace("(charge)", "('x')"),
    "optional fields": record(DATACLASS, " a: int", "+b: int = 0", "+c: set = field(default=())"),
    "a field that is not required": record(
        "class Bill(TypedDict):", " a: int", "+b: NotRequired[int]"
    ),
    "a removed field": record(DATACLASS, " a: int", "-b: int"),
    "an alias": record(MODEL, "-a: int", "+b: int = Field(alias='a')"),
    "a dataclass that became a model": record(
        "-@dataclass\n-class Bill:\n+class Bill(BaseModel):", " a: int"
    ),
    "a type that contains itself": "Json = dict[str, 'Json'] | int"
    + charge("(a: Json)", "(a: Json)"),
    "the same Temporal name": f"{ORDER}-@activity.defn\n-def charge(): ...\n"
    "== steps.py\n+@activity.defn(name='charge')\n+def bill(): ...",
    "a computed name": f"{ORDER}-@activity.defn\n+@activity.defn(name=named())\ndef charge(): ...",
    "a decorator of the project's": f"+def step(f): return activity.defn(f){ORDER}"
    "-@activity.defn\n+@step\ndef charge(): ...",
    "a dynamic handler": f"{ORDER}{SIGNAL}+    @workflow.signal(dynamic=True)\n"
    "+    def any(self, name, args): ...",
    "a handler that is set as it runs": ORDER
    + f"+        workflow.set_signal_handler('hold', print)\n{SIGNAL}",
    "a worker's list that became a constant": registering("[charge]", "ALL"),
    "a worker's list that is computed": registering("[charge]", "[*discover()]"),
    "a removed mock": f"{ORDER}== test_it.py\n-@activity.defn\n-def fake(): ...",
    "a file that does not parse": f"{ORDER}+(",
}


@pytest.mark.parametrize("text", SAFE.values(), ids=SAFE)
def test_a_compatible_signature_passes(tmp_path, text):
    assert compare_signatures(*copies(tmp_path, text)) == []


DOUBTED = {
    "Bill.a now has to satisfy gt=0": record(MODEL, "-a: int", "+a: int = Field(gt=0)"),
    "max_length=5": "from typing import Annotated\n-MOST = 9\n+MOST = 5\n"
    "Code = Annotated[str, Field(max_length=MOST)]" + charge("(a: Code)", "(a: Code)"),
    "PositiveInt": "import pydantic\n" + record(MODEL, "-a: int", "+a: pydantic.PositiveInt"),
    "Bill.a is now read under another key": record(MODEL, "-a: int", "+a: int = Field(alias='A')"),
    "Bill.b is now read": record(MODEL, "-a: int", "+b: int = Field(alias='c')"),
    "alias_generator": record(MODEL, " a: int", "+model_config = dict(alias_generator=camel)"),
    "a validator": record(MODEL, " a: int", "+@field_validator('a')", "+def check(cls, a): ..."),
    "computed name": f"{ORDER}{STEP}-@prefixed('a')\n+@prefixed('b')\ndef mail(): ...",
    "hold of Trial": f"{ORDER}== test_it.py\ndef test_it(): ...{AB}{SIGNAL}",
}


@pytest.mark.parametrize(("said", "text"), DOUBTED.items(), ids=DOUBTED)
def test_what_reading_cannot_settle_is_inconclusive(tmp_path, said, text):
    (found,) = compare_signatures(*copies(tmp_path, text))

    assert found.severity == "inconclusive"
    assert said in found.message


def test_what_only_unaffected_workflows_use_may_change(tmp_path):
    refund = ORDER.replace("Order", "Refund").replace("charge", "'repay'")
    old, new = copies(tmp_path, charge("(a)", "(a, b)") + refund + SIGNAL)

    said = [
        [found.message.split()[2] for found in compare_signatures(old, new, unaffected=[name])]
        for name in ("Order", "Refund")
    ]

    assert said == [["hold"], ["charge"]]


def test_the_workflows_of_tests_are_not_among_those_defined(tmp_path):
    named = ORDER.replace("defn", "defn(name='sale')")
    old, _ = copies(tmp_path, f"{ORDER}== testimonials.py{named}== tests/a.py{ORDER.lower()}")

    assert defined_workflows(old) == {"Order", "sale"}
