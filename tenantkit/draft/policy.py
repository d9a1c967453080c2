"""Drafting a policy that some traces hold under, and that is safe to commit."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from tenantkit.checks.owners import addressed_steps
from tenantkit.draft.policy_fit import LONGEST_ID, Candidates, Fit
from tenantkit.model.history import Run
from tenantkit.model.trace import Trace
from tenantkit.model.withholding import texts_in
from tenantkit.report.text import printable

_MOST_LISTED = 50
_PLACEHOLDER = "input:0.tenant_id"
# Shorter texts, such as `eu`, are part of a queue's name by design or by chance.
_SHORTEST_WORD, _SHORTEST_FRAGMENT = 3, 6
_MADE_UP = re.compile(r"[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}|\b[\da-f]{8,}|[\da-f]*\d{3}[\da-f]*")


@dataclass(frozen=True)
class Draft:
    """A policy file's text, and what in it leaves something unchecked."""

    text: str
    cautions: Sequence[str]


def draft_policy(
    traces: Sequence[Trace], *, hints: Sequence[Trace] = (), list_tenants: bool = False
) -> Draft:
    """The traces hold under it. `hints` only add to the guesses.

    It quotes no payload, unless `list_tenants` asks for the ids.
    """
    runs = [run for trace in (*traces, *hints) for run in trace.runs]
    candidates = Candidates(runs)
    fit = candidates.fit(traces)
    cautions = list(_cautions(fit, runs))
    queues = {q for run in runs for q in (run.task_queue, *(e.task_queue for e in run.events))}
    if not list_tenants:
        texts = {t.lower() for t in _texts(runs) if _SHORTEST_WORD <= len(t) <= LONGEST_ID}
        texts |= {any_id.lower() for any_id in candidates.ids}
        queues = {as_glob(queue, texts) for queue in queues}
    lines = [
        f"# A draft from {len(runs)} runs. Confirm each line before you rely on it.",
        *(f"# {caution}" for caution in cautions),
        "",
        "# Where a tenant's id lives.",
        f"tenant = {_toml(fit.locators or [_PLACEHOLDER])}",
        *(f"# also seen: {_toml(locator)}" for locator in fit.others),
        "",
        f"# Workflow types: {_toml(sorted({run.workflow_type for run in runs}))}",
        "# Those that serve several tenants, or none, on purpose.",
        f"shared = {_toml(sorted(fit.shared))}" if fit.shared else "# shared = []",
        "",
        "# To check residency, group the queues by region, and give each tenant's region.",
        '# region-of-tenant = "MODULE:FUNCTION"',
        "# [regions]",
        *(f"# REGION = {_toml([q])}" for q in sorted(queues - {"", "*"})[:_MOST_LISTED]),
    ]
    for name in sorted(_tenants(fit, runs)) if list_tenants else ():
        lines += ["", f"[tenants.{_toml(name)}]", '# region = "REGION"']
    return Draft("".join(f"{printable(line)}\n" for line in lines), cautions)


def _cautions(fit: Fit, runs: Sequence[Run]) -> Iterator[str]:
    values = (value for run in runs for event in run.events for value in event.values)
    if unreadable := sum(bool(value.unreadable) for value in values):
        yield f"{unreadable} payloads did not decode: give --data-converter."
    if not fit.locators:
        yield "No field looks like a tenant id, so nothing is checked until you correct `tenant`."
    for kind, codes in sorted(fit.shared.items()):
        yield (
            f"{kind} is in `shared` because it fails with {' and '.join(sorted(codes))}. "
            "Unless that is on purpose, take it out and fix what is reported."
        )
    for locator, codes in fit.others.items():
        if codes:
            yield (
                f"{locator} is not in `tenant` because it causes {' and '.join(sorted(codes))}. "
                "If it holds the same kind of id, add it and fix what is reported."
            )


def _tenants(fit: Fit, runs: Sequence[Run]) -> set[str]:
    policy = fit.policy()
    steps = (envelope for run in runs for _, envelope in addressed_steps(run))
    return {any_id for envelope in steps for _, any_id in policy.identify(envelope)}


def _texts(runs: Sequence[Run]) -> Iterator[str]:
    values = (value for run in runs for event in run.events for value in event.values)
    return (text for value in values for text in texts_in(value.data))


def as_glob(queue: str, texts: Collection[str]) -> str:
    """With a star for each part that is also in a payload, or that another run makes up anew."""
    letters = list(queue)
    edges = {edge for word in re.finditer(r"[^\W_]+", queue) for edge in word.span()}
    spans = [match.span() for match in _MADE_UP.finditer(queue)]
    spans += (
        (start, end)
        for start in range(len(queue))
        for end in range(start + 1, min(len(queue), start + LONGEST_ID) + 1)
        if end - start >= _SHORTEST_FRAGMENT or {start, end} <= edges
        if queue[start:end].lower() in texts
    )
    for start, end in spans:
        letters[start:end] = "*" * (end - start)
    return re.sub(r"\*+", "*", "".join(letters))


def _toml(value: object) -> str:
    """JSON strings and lists are valid TOML, once unprintable characters are escaped."""
    text = json.dumps(value, ensure_ascii=False).encode(errors="replace").decode()
    return "".join(c if printable(c) == c else f"\\u{ord(c):04x}" for c in text)
