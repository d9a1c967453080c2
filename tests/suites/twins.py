"""A rule run to its end twice: with faults in groups, and with each in a scenario of its own."""

from typing import NamedTuple

import tenantkit


class Swept(NamedTuple):
    findings: set
    """Each with its step, and with the line that repeats it if that names a fault."""
    faults: int
    scenarios: int


def swept(suite, adapter, rule, *, is_grouped, seed=1, **settings):
    settings |= {"adapter": adapter, "_groups_faults": is_grouped}
    bound = type("Suite", (suite,), settings)()
    name = next(name for name in bound.rule_names() if rule in name)
    verdicts, traces = bound.examine(name, tenantkit.Settings(seed=seed), stop_early=False)
    findings = {
        (f.code, f.severity, f.step, f.detail.partition("\n")[0] if f.fails else "")
        for verdict in verdicts
        for f in verdict.findings
    }
    return Swept(findings, sum(len(trace.faults) for trace in traces), len(traces))


def twins(suite, adapter, rule, **settings):
    return [swept(suite, adapter, rule, is_grouped=way, **settings) for way in (True, False)]
