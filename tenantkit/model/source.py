"""Where in the user's code the parts of a scenario are."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Literal

SourceRole = Literal["activity", "step", "handler", "workflow", "start", "entry point", "hook"]
"""`step` is the line of the workflow that began one, and `start` the line that started a run."""
_TEST_MODULE = re.compile(r"conftest|tests?|tests?_.*|.*_tests?")


def is_test_module(name: str) -> bool:
    """Whether a module holds tests or fixtures, going by the last part of its name."""
    return bool(_TEST_MODULE.fullmatch(name.rpartition(".")[2]))


@dataclass(frozen=True)
class SourceLine:
    """The `file:line` of one named part."""

    role: SourceRole
    name: str
    location: str
    run_id: str = ""
    """Empty for what is the adapter's."""
    step_id: str = ""
    """Set for a use of an activity that began at another line than the run's last use did."""
