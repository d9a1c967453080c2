"""Where today's code leaves the recorded path, shown side by side."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

from tenantkit.replay.options import seconds_text
from tenantkit.replay.pairing import ENDINGS, ORDERED, Step
from tenantkit.sdk.source_lines import format_line

_CONTEXT = 3


@dataclass(frozen=True)
class Divergence:
    """The first recorded step and current step that disagree. One of them may be missing."""

    recorded: Step | None
    current: Step | None
    event_id: int

    @property
    def is_same_step(self) -> bool:
        """Whether both sides ask for the same thing, under different ids."""
        return bool(self.recorded and self.current and self.recorded.label == self.current.label)

    @property
    def message(self) -> str:
        """The disagreement in a sentence, free of ids so that equal failures group."""
        if self.recorded is None:
            now = self.current.label if self.current else "something else"
            return f"the code now asks for {now}, which the history does not have here"
        if self.current is None:
            return f"the history has {self.recorded.label}, which the code no longer asks for here"
        if self.is_same_step:
            return f"{self.recorded.label} now has another id than in the history"
        return (
            f"the history has {self.recorded.label}, but the code now asks for {self.current.label}"
        )


def unnoticed_divergence(
    recorded: Sequence[Step], current: Sequence[Step], pairs: dict[Step, Step]
) -> bool:
    """Whether the steps disagree although the SDK passed them.

    It overlooks a step added after an open run's last one, and any mismatch in a workflow that
    turns nondeterminism into its own failure.
    """
    if any(s not in pairs for s in recorded if s.kind in ORDERED or s.kind == "local activity"):
        return True
    if any(step.kind in ENDINGS for step in recorded):
        return False
    paired = set(pairs.values())
    return any(step.kind in ORDERED and step not in paired for step in current)


def find_divergence(
    recorded: Sequence[Step],
    current: Sequence[Step],
    pairs: dict[Step, Step],
    *,
    refusal: str,
    last_event: int,
) -> Divergence:
    """The earliest disagreement."""
    paired = set(pairs.values())
    spare = [s for s in current if s not in paired and s.kind not in ("patch", "update")]

    def instead_of(step: Step) -> Step | None:
        return next((other for other in spare if other.task >= step.task), None)

    found = []
    for was, now in zip_longest(
        (step for step in recorded if step.kind in ORDERED),
        (step for step in current if step.kind in ORDERED),
    ):
        if was is None:
            after = next((s.event_id for s in recorded if s.task > now.task), last_event)
            found.append(Divergence(None, now, after))
        elif now is None or was.key != now.key:
            found.append(Divergence(was, now or instead_of(was), was.event_id))
        if found:
            break
    lost = next((s for s in recorded if s.kind not in ORDERED and s not in pairs), None)
    if lost is not None:
        found.append(Divergence(lost, instead_of(lost), lost.event_id))
    if found:
        return min(found, key=lambda divergence: divergence.event_id)
    # The same steps in the same order, so their timing differs. The SDK names the event.
    named = re.search(r"\bid: (\d+)", refusal)
    event_id = int(named[1]) if named else last_event
    was = next((step for step in recorded if step.event_id == event_id), None)
    return Divergence(was, spare[0] if spare else None, event_id)


def side_by_side(
    divergence: Divergence,
    recorded: Sequence[Step],
    current: Sequence[Step],
    pairs: dict[Step, Step],
) -> str:
    """The last steps that agreed, the first that did not, and what follows on each side."""
    agreed = [s for s in recorded if s.event_id < divergence.event_id and s in pairs]
    if divergence.recorded is None:
        agreed = [s for s in recorded if s.event_id <= divergence.event_id and s in pairs]
    used = {divergence.current, *(pairs[step] for step in agreed)}
    later_was = [step for step in recorded if step.event_id > divergence.event_id]
    later_now = [s for s in current if s not in used and s.kind not in ("patch", "update")]
    rows: list[tuple[str, Step | None, Step | None]] = [
        *((" ", step, pairs[step]) for step in agreed[-_CONTEXT:]),
        (">", divergence.recorded, divergence.current),
        *(
            (" ", *both)
            for both in zip_longest(later_was[: _CONTEXT - 1], later_now[: _CONTEXT - 1])
        ),
    ]
    with_ids = divergence.is_same_step
    table = [("  event", "recorded", "current")]
    for mark, was, now in rows:
        where = f"  {format_line(now.line)}" if now and now.line else ""
        table.append(
            (
                f"{mark} {was.event_id if was else '':>5}",
                _describe(was, with_ids and mark == ">"),
                _describe(now, with_ids and mark == ">") + where,
            )
        )
    width = max(len(row[1]) for row in table)
    return "\n".join(f"{event}  {was:<{width}}  | {now}" for event, was, now in table)


def _describe(step: Step | None, with_id: bool) -> str:
    if step is None:
        return "-"
    # A name with a line break in it must not pass for a row of the table.
    text = " ".join(
        f"{step.label} (id {step.key[-1]})".splitlines() if with_id else step.label.splitlines()
    )
    if step.kind == "timer":
        return f"{text} {seconds_text(step.body.start_to_fire_timeout.ToNanoseconds() / 1e9)}"
    return text
