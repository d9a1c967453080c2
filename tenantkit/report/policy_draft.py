"""Drafting a policy from histories, for the user to confirm."""

from __future__ import annotations

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from tenantkit.checks.owners import addressed_steps, start_envelope
from tenantkit.histories.decoding import decode_in_time
from tenantkit.histories.payloads import Decoder
from tenantkit.histories.problem import Unreadable
from tenantkit.histories.reader import read_histories
from tenantkit.histories.sources import Paths
from tenantkit.model.errors import UsageError
from tenantkit.model.history import Run
from tenantkit.model.locator import Envelope
from tenantkit.report.results_text import format_unreadable
from tenantkit.report.text import printable

# The likeliest first.
_WORDS = ("tenant", "workspace", "organi[sz]ation", "org", "account", "company", "team", "customer")
_LOOKS_LIKE_AN_ID = [
    re.compile(rf"(^|[_.:-]){word}([_.-]?(id|slug|key|uuid))?$", re.IGNORECASE) for word in _WORDS
]
_ROLES = ("header", "input", "memo", "search-attribute")
_MOST_LISTED = 50
_LONGEST_ID = 100


async def draft_policy(paths: Paths, decoder: Decoder) -> str:
    """A policy file's text, from the histories under the paths."""
    draft = _Draft()
    for history in read_histories(paths):
        if isinstance(history, Unreadable):
            raise UsageError(format_unreadable(history.as_result()))
        draft.add(await decode_in_time(history, decoder))
    return draft.text()


class _Draft:
    """What a stream of runs shows of their tenants and queues."""

    def __init__(self) -> None:
        self.runs = 0
        self._starts: list[tuple[str, dict[str, str], set[str]]] = []
        """Each run's type, the ids in its start by locator, and its queues."""
        self._in_steps: defaultdict[str, set[str]] = defaultdict(set)
        self._unreadable = 0

    def add(self, run: Run) -> None:
        """Take in one run."""
        self.runs += 1
        queues = {run.task_queue, *(event.task_queue for event in run.events)} - {""}
        self._starts.append((run.workflow_type, dict(_ids_in(start_envelope(run))), queues))
        for _, envelope in addressed_steps(run):
            self._unreadable += sum(bool(value.unreadable) for value in envelope.values)
            for locator, found in _ids_in(envelope):
                self._in_steps[locator].add(found)

    def text(self) -> str:
        """The policy in TOML. Whatever is only a guess is a comment."""
        chosen, others = self._locators()
        lines = [f"# A draft from {self.runs} runs. Confirm each line before you rely on it."]
        if self._unreadable:
            lines.append(f"# {self._unreadable} payloads did not decode: give --data-converter.")
        lines += ["", "# Where a tenant's id lives."]
        if chosen:
            lines.append(f"tenant = {_toml(chosen)}")
        else:
            lines += [
                "# No field looks like a tenant id. Set it, as in:",
                '# tenant = ["input:0.owner"]',
            ]
        lines += [f"# also seen: {_toml(locator)}" for locator in others]
        owners = [(kind, _first(ids, chosen), queues) for kind, ids, queues in self._starts]
        lines += ["", f"# Workflow types: {_toml(sorted({kind for kind, _, _ in owners}))}"]
        if nobodys := sorted({k for k, _, _ in owners} - {k for k, owner, _ in owners if owner}):
            lines += ["# These types carry no tenant id. Keep those that are shared on purpose."]
            lines += [f"# shared = {_toml(nobodys)}"]
        lines += [
            "",
            "# To check residency, group the queues by region, and set each tenant's region.",
        ]
        lines.append("# [regions]")
        for queue in sorted({queue for _, _, queues in owners for queue in queues})[:_MOST_LISTED]:
            users = sorted({owner for _, owner, queues in owners if owner and queue in queues})
            lines.append(f"# REGION = {_toml([queue])}  # used by {_toml(users[:5])}")
        for name in sorted({owner for _, owner, _ in owners if owner}):
            lines += ["", f"[tenants.{_toml(name)}]", '# region = "REGION"']
        return "".join(f"{printable(line)}\n" for line in lines)

    def _locators(self) -> tuple[list[str], list[str]]:
        """The best locator with those that hold only the same ids, and then the rest."""
        counts = Counter(locator for _, ids, _ in self._starts for locator in ids)
        ranked = sorted(
            self._in_steps, key=lambda one: (not counts[one], _rank(one), -counts[one], one)
        )
        if not counts:
            return [], ranked
        known = self._in_steps[ranked[0]]
        alike = [
            one for one in ranked if self._in_steps[one] <= known or _rank(one) == _rank(ranked[0])
        ]
        return alike, [one for one in ranked if one not in alike]


def _ids_in(envelope: Envelope) -> Iterator[tuple[str, str]]:
    for value in (value for value in envelope.values if value.role in _ROLES):
        for path, leaf in _leaves(value.data, f"{value.role}:{value.key}"):
            if _rank(path) < len(_WORDS) and 0 < len(str(leaf)) <= _LONGEST_ID:
                yield path, str(leaf)


def _leaves(data: Any, path: str) -> Iterator[tuple[str, str | int]]:
    if isinstance(data, dict):
        for key, item in data.items():
            yield from _leaves(item, f"{path}.{key}") if "." not in key else ()
    elif isinstance(data, list) and len(data) == 1 and not isinstance(data[0], dict):
        yield from _leaves(data[0], path)
    elif type(data) in (str, int):
        yield path, data


def _rank(path: str) -> int:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", path)
    matches = (n for n, pattern in enumerate(_LOOKS_LIKE_AN_ID) if pattern.search(words))
    return next(matches, len(_WORDS))


def _first(ids: dict[str, str], locators: Iterable[str]) -> str | None:
    return next((ids[locator] for locator in locators if locator in ids), None)


def _toml(value: object) -> str:
    """JSON strings and lists are valid TOML, once unprintable characters are escaped."""
    text = json.dumps(value, ensure_ascii=False).encode(errors="replace").decode()
    return "".join(c if printable(c) == c else f"\\u{ord(c):04x}" for c in text)
