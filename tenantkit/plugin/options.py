"""The `--tenantkit-*` options, and the settings that they give."""

from __future__ import annotations

import os
import shlex
from typing import TYPE_CHECKING, Any

import pytest

from tenantkit.config.project import table_of

if TYPE_CHECKING:
    from tenantkit.config.settings import Settings

SEED = pytest.StashKey[int]()
WATCH_OPTIONS = ("watch", "disturb", "report-only")
_COVERAGE_OPTIONS = ("coverage", "graph", "production", "fail-under", "save-graph")


def pytest_addoption(parser: pytest.Parser) -> None:
    """Add the `--tenantkit-*` options."""
    add = parser.getgroup("tenantkit", "multi-tenant Temporal testing").addoption
    add(
        "--tenantkit-watch",
        action="store_true",
        help="check the tests that use Temporal's SDK directly, and fail those with a finding",
    )
    add(
        "--tenantkit-disturb",
        action="store_true",
        help="watch those tests, and run their workflows again with failed steps, cancellations "
        "and untimely messages",
    )
    add(
        "--tenantkit-report-only",
        action="store_true",
        help="watch those tests, and only list their findings",
    )
    add("--tenantkit-seed", type=int, metavar="N", help="seed for tenant data and faults")
    add(
        "--tenantkit-server",
        choices=("time-skipping", "dev", "cluster"),
        default="time-skipping",
        help="the time-skipping server (default), a dev server, or the cluster at TEMPORAL_ADDRESS",
    )
    add("--tenantkit-test-server", metavar="PATH", help="the time-skipping server's program")
    add(
        "--tenantkit-namespace",
        action="append",
        default=[],
        metavar="NAME",
        help="a namespace of the cluster that is set aside for tests; may be repeated",
    )
    add(
        "--tenantkit-timeout",
        type=float,
        default=60.0,
        metavar="SECONDS",
        help="the real time that a wait may go without progress; all other limits scale with it "
        "(default: 60)",
    )
    add(
        "--tenantkit-dev-server-arg",
        action="append",
        default=[],
        metavar="ARG",
        help="one more argument for `temporal server start-dev`, after an = sign; may be repeated",
    )
    add("--tenantkit-shard", metavar="I/N", help="run only the Ith of N parts of the suites' rules")
    add(
        "--tenantkit-time-budget",
        type=float,
        metavar="SECONDS",
        help="stop each sweep after this time, and list the scenarios that it did not try",
    )
    add(
        "--tenantkit-traces",
        default=".tenantkit/traces",
        metavar="DIR",
        help="where failed tests save their traces (default: .tenantkit/traces)",
    )
    add(
        "--tenantkit-record",
        nargs="?",
        const="tests/histories",
        metavar="DIR",
        help="save passing tests' histories, one per distinct path (default: tests/histories)",
    )
    add(
        "--tenantkit-show-values",
        action="store_true",
        help="keep bodies, parameters, headers and log text in traces and reports; they may hold "
        "credentials",
    )
    add("--tenantkit-report", metavar="FILE.html", help="write findings and timelines as one page")
    add(
        "--tenantkit-coverage",
        action="store_true",
        default=None,
        help="list the transitions taken, and the activities and handlers that no test reached",
    )
    add("--tenantkit-graph", metavar="FILE", help="measure coverage against this declared graph")
    add(
        "--tenantkit-production",
        action="append",
        metavar="DIR",
        help="measure coverage against these exported histories; may be repeated",
    )
    add(
        "--tenantkit-fail-under",
        type=float,
        metavar="PERCENT",
        help="fail if the tests take less of the graph's, or of production's, transitions",
    )
    add("--tenantkit-save-graph", metavar="FILE", help="write the transitions taken as a graph")


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    """Give xdist's workers the run's seed."""
    node.workerinput["tenantkit_seed"] = node.config.stash[SEED]


def settings_for(config: pytest.Config, test: pytest.Item | None = None) -> Settings:
    """The settings of one test, or of the run."""
    from tenantkit.config.settings import Settings, server_limits_in

    seed, server = config.stash[SEED], config.getoption("--tenantkit-server")
    rerun = "pytest"
    if test is not None:
        file = os.path.relpath(test.path, config.invocation_params.dir)
        rerun += " " + shlex.quote(f"{file}::{test.nodeid.partition('::')[2]}")
    for flag in filter(config.getoption, ("--tenantkit-watch", "--tenantkit-disturb")):
        rerun += f" {flag}"
    rerun += f" --tenantkit-seed {seed}"
    rerun += f" --tenantkit-server {server}" * (server != "time-skipping")
    namespaces = tuple(config.getoption("--tenantkit-namespace"))
    rerun += "".join(f" --tenantkit-namespace {shlex.quote(name)}" for name in namespaces)
    dev_server_args = tuple(config.getoption("--tenantkit-dev-server-arg"))
    rerun += "".join(f" --tenantkit-dev-server-arg={shlex.quote(arg)}" for arg in dev_server_args)
    return Settings(
        seed=seed,
        server=server,
        test_server=config.getoption("--tenantkit-test-server")
        or os.getenv("TENANTKIT_TEST_SERVER"),
        namespaces=namespaces,
        timeout=config.getoption("--tenantkit-timeout"),
        rerun=rerun,
        dev_server_args=dev_server_args,
        server_limits=server_limits_in(table_of(config)),
        observe=table_of(config).get("observe", True),
        show_values=config.getoption("--tenantkit-show-values"),
    )


def is_shard(config: pytest.Config) -> bool:
    """Whether other runs hold some of the suites' rules."""
    return config.getoption("--tenantkit-shard") not in (None, "1/1")


def wants_coverage(config: pytest.Config) -> bool:
    return any(config.getoption(f"--tenantkit-{name}") is not None for name in _COVERAGE_OPTIONS)


def wants_digests(config: pytest.Config) -> bool:
    return bool(config.getoption("--tenantkit-report")) or wants_coverage(config)
