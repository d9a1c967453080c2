"""Running the isolation and residency checks over exported histories."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable
from dataclasses import replace

from temporalio.converter import DataConverter

from tenantkit.checks.declarations import Unused
from tenantkit.checks.isolation.check import check_isolation
from tenantkit.checks.residency.check import check_residency
from tenantkit.histories.decoding import CodecTimeoutError, decode_in_time
from tenantkit.histories.history import History
from tenantkit.histories.payloads import Decoder
from tenantkit.histories.problem import Unreadable
from tenantkit.histories.reader import read_histories
from tenantkit.histories.result import HistoryResult, ResultStatus
from tenantkit.histories.sources import Paths
from tenantkit.model.errors import UsageError
from tenantkit.model.policy import Policy
from tenantkit.model.trace import Trace
from tenantkit.model.verdict import Finding, Verdict, worst_status


async def audit_histories(
    paths: Paths,
    policy: Policy,
    *,
    data_converter: DataConverter | None = None,
    workflow_id: str = "",
    namespace: str = "",
    on_skip: Callable[[str], None] | None = None,
    on_unused: Callable[[str], None] | None = None,
) -> AsyncIterator[HistoryResult]:
    """Judge each history under the paths against the policy. It needs no workflow code.

    `workflow_id` and `namespace` are used for histories that do not record them. At the end,
    `on_unused` is called for each locator, queue glob and shared workflow that matched no history.
    """
    decoder, unused = Decoder(data_converter), Unused(policy, ("isolation", "residency"))
    for history in read_histories(paths, on_skip=on_skip):
        if isinstance(history, Unreadable):
            yield history.as_result()
            continue
        history = replace(
            history,
            workflow_id=history.workflow_id or workflow_id,
            namespace=history.namespace or namespace,
        )
        yield await _audit(history, policy, decoder, unused)
    if on_unused:
        for message in unused.messages():
            on_unused(message)


async def _audit(
    history: History, policy: Policy, decoder: Decoder, unused: Unused
) -> HistoryResult:
    try:
        trace = Trace(runs=(await decode_in_time(history, decoder),))
    except CodecTimeoutError:
        finding = Finding(
            "audit/timeout",
            "the codec did not finish decoding this history",
            severity="inconclusive",
        )
        return HistoryResult.of(history, "inconclusive", [finding])
    unused.see(trace)
    verdicts = [check_isolation(trace, policy)]
    notes = []
    if policy.regions or policy.region_of:
        verdicts.append(_residency(trace, policy))
    else:
        notes.append("residency was not checked: the policy has no regions")
    worst = worst_status(verdicts)
    status: ResultStatus = "ok" if worst == "held" else worst
    notes += dict.fromkeys(note for verdict in verdicts for note in verdict.notes)
    findings = [finding for verdict in verdicts for finding in verdict.findings]
    return HistoryResult.of(history, status, findings, notes)


def _residency(trace: Trace, policy: Policy) -> Verdict:
    try:
        return check_residency(trace, policy)
    except UsageError as error:  # One history's queue must not end the audit of the others.
        return Verdict(
            "residency", (Finding("audit/ambiguous-queue", str(error), severity="inconclusive"),)
        )
