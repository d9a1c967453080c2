"""Prints RecoverySuite's CPU seconds, with its servers', and the faults that it fired.

It uses only the public API, so that it also runs in a copy of an earlier release.
"""

from __future__ import annotations

import logging
import os
import pkgutil
import sys

import tenantkit


def _cpu_seconds() -> float:
    return sum(os.times()[:4])


if __name__ == "__main__":
    logging.disable()
    suite = tenantkit.RecoverySuite()
    suite.adapter = pkgutil.resolve_name(sys.argv[1])()
    began, faults = _cpu_seconds(), 0
    for name in suite.rule_names():
        verdicts, traces = suite.examine(name, tenantkit.Settings(seed=1))
        assert {verdict.status for verdict in verdicts} == {"held"}, verdicts
        faults += sum(len(trace.faults) for trace in traces)
    print(_cpu_seconds() - began, faults)
