"""Where a test leaves its results for the plugin, which does not import the suites."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from tenantkit.model.verdict import Finding, Verdict
    from tenantkit.runtime.record import ScenarioOwner, ScenarioRecord

SCENARIOS = pytest.StashKey[list["ScenarioOwner"]]()
"""What a test has run: its harnesses, or the servers on which it was watched."""
VERDICTS = pytest.StashKey[list["Verdict"]]()
"""Those on all of a rule's scenarios together."""
RECORDS = pytest.StashKey[list["ScenarioRecord"]]()
"""The scenarios that count, in place of those that the test happened to run."""
DISTURBED = pytest.StashKey[list[tuple["Finding", "ScenarioRecord | None"]]]()
"""What was found by disturbing a watched test's workflows, each with its scenario."""
IS_PARTIAL = pytest.StashKey[bool]()
"""Whether the rule left out scenarios that a whole run would have."""
