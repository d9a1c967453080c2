"""Ids that a test had from the platform, which each case must therefore ask for too."""

from __future__ import annotations

import uuid
from collections.abc import Callable

from tenantkit.draft.calls import Made
from tenantkit.draft.code import Code, bare, fill, indented, is_name
from tenantkit.draft.policy_fit import looks_like_an_id
from tenantkit.draft.stand_ins import CASE_ID, Scope, StandIns, is_named_like_an_id, subject_of
from tenantkit.runtime.state.variables import variables_of


class NewIds:
    """`write` gives the code that repeats a call."""

    def __init__(self, stand_ins: StandIns, write: Callable[[Made, Scope], Code | None]) -> None:
        self.makers: list[Made] = []
        """The calls before the start that stored something, and gave a result."""
        self._stand_ins, self._write = stand_ins, write
        self.results: dict[Made, Code] = {}

    def giving(self, value: object, name: str) -> Code | None:
        """None if the test chose the id itself, or the call cannot be repeated."""
        is_id = type(value) in (str, int, uuid.UUID) and is_named_like_an_id(name)
        if not is_id or (looks_like_an_id(name) and str(value) == self._stand_ins.tenant_id):
            return None
        gave = [(made, reach) for made in self.makers if (reach := _reach(made, value))]
        fitting = [one for one in gave if subject_of(name) in one[0].code.co_qualname.lower()]
        for made, reach in (fitting or gave)[-1:]:
            if result := self.results.get(made) or self._result_of(made):
                self._stand_ins.stands_for(value, code := fill(reach, result))
                return code
        return None

    def _result_of(self, made: Made) -> Code | None:
        """It is kept, since a case that is started twice must send the same id."""
        makers, self.makers = self.makers, self.makers[: self.makers.index(made)]
        with self._stand_ins.with_canaries():
            call = self._write(made, Scope.SEED)
        self.makers = makers
        if call is None or call.uses("client"):
            return None
        kept = f"self.{self._stand_ins.names.new(f'{made.code.co_name}_results')}"
        result = fill("{}[{}]", kept, CASE_ID)
        line = fill(
            "if {} not in {}:\n{}", CASE_ID, kept, indented(fill("{} = {}", result, bare(call)))
        )
        result = Code(result.text, line.needs).needing("world", f"{kept} = {{}}")
        self.results[made] = result.needing("local", line.text)
        return self.results[made]


def _reach(made: Made, value: object) -> str | None:
    """How to get the value from the call's result, unless the call was given it."""
    arguments = (one for name, one in made.arguments.items() if name != "self")
    given = [one for part in arguments for one in (part, *_parts(part).values())]
    if not any(type(one) is type(value) and one == value for one in given):
        for reach, one in {"{}": made.result, **_parts(made.result)}.items():
            is_id = reach == "{}" or is_named_like_an_id(reach.strip('{}.["]'))
            if is_id and type(one) is type(value) and one == value:
                return reach
    return None


def _parts(record: object) -> dict[str, object]:
    if isinstance(record, dict):
        return {f'{{}}["{key}"]': one for key, one in record.items() if is_name(key)}
    return {f"{{}}.{key}": one for key, one in variables_of(record).items() if is_name(key)}
