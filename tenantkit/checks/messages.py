"""Each message that was accepted is handled once, and in the order in which it was sent."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from tenantkit.checks.steps import at_case
from tenantkit.model.trace import CaseRecord
from tenantkit.model.verdict import Finding, Severity, Verdict


def check_messages(
    case: CaseRecord,
    accepted: Sequence[str],
    handled: Sequence[str],
    *,
    redelivered: Collection[str] = (),
    ordered: bool = True,
    is_final: bool = True,
) -> Verdict:
    """Compare the ids that were handled with those that were sent.

    If `is_final` is false, a missing message might still be handled later.
    """
    detail = f"accepted  {' '.join(accepted)}\nhandled   {' '.join(handled)}"

    def finding(code: str, message: str, likely: str, severity: Severity = "violation") -> Finding:
        return Finding(
            code,
            message,
            severity=severity,
            places=(at_case(case, "messages"),),
            likely=likely,
            detail=detail,
            tenant=case.tenant,
        )

    def findings() -> Iterator[Finding]:
        counts = Counter(handled)
        if not counts:
            yield finding(
                "message/none-handled",
                "handled_turns() lists none of the messages that were sent",
                "each entry of handled_turns() must contain the `turn` id that was passed to "
                "send_turn()",
                "inconclusive",
            )
            return
        for turn in [turn for turn in accepted if not counts[turn]][:1]:
            is_overtaken = ordered and any(counts[t] for t in accepted[accepted.index(turn) :])
            yield finding(
                "message/lost",
                f"{turn} was accepted and never handled",
                "an inbox, or a list of answers, that is not passed to continue-as-new, or is "
                "copied before the last await",
                "violation" if is_final or is_overtaken else "inconclusive",
            )
        for turn in [turn for turn, count in counts.items() if count > 1][:1]:
            yield finding(
                "message/handled-twice",
                f"{turn} was handled {counts[turn]} times",
                "the ids seen so far are not kept, or not passed to continue-as-new"
                if turn in redelivered
                else "a message that stays in the inbox while it is handled, or a step that is "
                "not idempotent",
            )
        order = [turn for turn in counts if turn in accepted]
        swaps = (
            p for p in itertools.pairwise(order) if accepted.index(p[0]) > accepted.index(p[1])
        )
        for early, late in itertools.islice(swaps, 1 if ordered else 0):
            yield finding(
                "message/reordered",
                f"{early} was handled before {late}, which was accepted first",
                "handlers that run concurrently, or new messages put ahead of those that "
                "continue-as-new carried over",
            )

    return Verdict("message", tuple(findings()), {"messages": len(accepted)})
