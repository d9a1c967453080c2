"""The pytest plugin. It imports nothing heavy until a test uses it."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, Any

import pytest

from tenantkit import NOT_CHECKED
from tenantkit.config.project import pyprojects, table_of
from tenantkit.model.warnings import Warnings
from tenantkit.stash import RECORDS, VERDICTS

if TYPE_CHECKING:
    from tenantkit.config.settings import Settings
    from tenantkit.runtime.harness import Harness
    from tenantkit.runtime.record import ScenarioOwner

_SEED = pytest.StashKey[int]()
_WARNINGS = pytest.StashKey[Warnings]()
SCENARIOS = pytest.StashKey[list["ScenarioOwner"]]()
"""What a test has run: its harnesses, or the servers on which it was watched."""
_SWEEPS = "tenantkit-sweeps"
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


def pytest_configure(config: pytest.Config) -> None:
    """Choose one seed for the whole run, and gather results if a report or coverage needs them."""
    given = config.getoption("--tenantkit-seed")
    chosen = int.from_bytes(os.urandom(4)) % 100_000 if given is None else given
    config.stash[_SEED] = getattr(config, "workerinput", {}).get("tenantkit_seed", chosen)
    stack = contextlib.ExitStack()
    config.stash[_WARNINGS] = stack.enter_context(Warnings())
    config.add_cleanup(stack.close)
    if _wants_digests(config) and not hasattr(config, "workerinput"):
        from tenantkit.plugin.summary import SessionReporter

        config.pluginmanager.register(
            SessionReporter(config, shows_coverage=_wants_coverage(config))
        )
    config.addinivalue_line(
        "markers", "tenantkit_allow(*codes): findings that a watched test causes on purpose"
    )
    # Under xdist only the workers collect, and they cannot report a wrong option.
    if any(config.getoption(f"--tenantkit-{name}") for name in ("shard", "time-budget")):
        _plan_sweeps(config)
    if _may_watch(config):
        _watch(config)


def _may_watch(config: pytest.Config) -> bool:
    """Every pytest run comes through here, so the settings are parsed only if they may say so."""
    if config.getoption("--tenantkit-watch") or config.getoption("--tenantkit-report-only"):
        return True
    texts = (file.read_bytes() for file in pyprojects(config))
    return any(b"watch" in text.partition(b"tenantkit")[2] for text in texts)


def _watch(config: pytest.Config) -> None:
    from tenantkit.model.errors import UsageError

    try:
        mode = table_of(config).get("watch", "off")
        mode = "fail" if config.getoption("--tenantkit-watch") else mode
        mode = "report" if config.getoption("--tenantkit-report-only") else mode
        if mode != "off":
            from tenantkit.plugin.watch import Watcher

            config.pluginmanager.register(Watcher(config, table_of(config), fails=mode == "fail"))
    except UsageError as error:
        raise pytest.UsageError(str(error)) from None


def _wants_coverage(config: pytest.Config) -> bool:
    return any(config.getoption(f"--tenantkit-{name}") is not None for name in _COVERAGE_OPTIONS)


def _wants_digests(config: pytest.Config) -> bool:
    return bool(config.getoption("--tenantkit-report")) or _wants_coverage(config)


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    """Give xdist's workers that seed."""
    node.workerinput["tenantkit_seed"] = node.config.stash[_SEED]


def _plan_sweeps(config: pytest.Config) -> None:
    from tenantkit.plugin.sweeps import Sweeps

    if not config.pluginmanager.has_plugin(_SWEEPS):
        config.pluginmanager.register(Sweeps(config), _SWEEPS)


def is_shard(config: pytest.Config) -> bool:
    """Whether other runs hold some of the suites' rules."""
    return config.getoption("--tenantkit-shard") not in (None, "1/1")


def _is_suite(candidate: object) -> bool:
    suites = sys.modules.get("tenantkit.suites.engine.suite")
    return bool(suites and isinstance(candidate, type) and issubclass(candidate, suites.Suite))


def pytest_collectstart(collector: pytest.Collector) -> None:
    """Prepare for a suite's rules."""
    if isinstance(collector, pytest.Class) and _is_suite(collector.obj):
        from tenantkit.plugin.suites import ask_for_adapter

        ask_for_adapter(collector)
        _plan_sweeps(collector.config)


@pytest.hookimpl(trylast=True)
def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    """A suite need not have an `adapter` fixture."""
    if _is_suite(metafunc.cls):
        from tenantkit.plugin.suites import do_without_adapter

        do_without_adapter(metafunc)


def pytest_runtest_logfinish() -> None:
    """Take off the hooks that a test's mocks have put back since their scenario ended."""
    if patches := sys.modules.get("tenantkit.runtime.observers.patches"):
        patches.remove_leftovers()


@pytest.fixture
def tenantkit_settings(request: pytest.FixtureRequest) -> Settings:
    """The settings from the command line. Override it to change them for some tests."""
    return settings_for(request.config, request.node)


def settings_for(config: pytest.Config, test: pytest.Item | None = None) -> Settings:
    """The settings of one test, or of the run."""
    import shlex

    from tenantkit.config.settings import Settings, server_limits_in

    seed, server = config.stash[_SEED], config.getoption("--tenantkit-server")
    rerun = "pytest"
    if test is not None:
        file = os.path.relpath(test.path, config.invocation_params.dir)
        rerun += " " + shlex.quote(f"{file}::{test.nodeid.partition('::')[2]}")
    if config.getoption("--tenantkit-watch"):
        rerun += " --tenantkit-watch"
    rerun += f" --tenantkit-seed {seed}"
    if server == "dev":
        rerun += " --tenantkit-server dev"
    dev_server_args = tuple(config.getoption("--tenantkit-dev-server-arg"))
    rerun += "".join(f" --tenantkit-dev-server-arg={shlex.quote(arg)}" for arg in dev_server_args)
    return Settings(
        seed=seed,
        server=server,
        test_server=config.getoption("--tenantkit-test-server")
        or os.getenv("TENANTKIT_TEST_SERVER"),
        namespaces=tuple(config.getoption("--tenantkit-namespace")),
        timeout=config.getoption("--tenantkit-timeout"),
        rerun=rerun,
        dev_server_args=dev_server_args,
        server_limits=server_limits_in(table_of(config)),
        observe=table_of(config).get("observe", True),
        show_values=config.getoption("--tenantkit-show-values"),
    )


@pytest.fixture
def tenant_harness(
    request: pytest.FixtureRequest, tenantkit_settings: Settings
) -> Callable[..., Harness]:
    """Builds a `Harness`: `async with tenant_harness(adapter) as kit`.

    It is not an async fixture, which could run on another event loop than the test and hang.
    """
    from tenantkit.runtime.harness import Harness

    harnesses = request.node.stash[SCENARIOS] = []

    def build(*args: Any, **options: Any) -> Harness:
        __tracebackhide__ = True
        harness = Harness(*args, **{"settings": tenantkit_settings, **options})
        harnesses.append(harness)
        return harness

    return build


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem: pytest.Function) -> bool | None:
    """Run an async test that uses the harness, if no other plugin has claimed it."""
    import inspect

    claimed = pyfuncitem.get_closest_marker("asyncio") or "anyio_backend" in pyfuncitem.funcargs
    test = pyfuncitem.obj
    if SCENARIOS not in pyfuncitem.stash or claimed or not inspect.iscoroutinefunction(test):
        return None
    import asyncio

    wanted = inspect.signature(test).parameters
    asyncio.run(test(**{name: v for name, v in pyfuncitem.funcargs.items() if name in wanted}))
    return True


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    """On a real-time server, skip and list a test that has to skip time."""
    __tracebackhide__ = True
    try:
        return (yield)
    except BaseException as error:
        if SCENARIOS in item.stash:
            from tenantkit.model.errors import NeedsTimeSkipping
            from tenantkit.plugin.failures import raise_cause_of_interruption

            raise_cause_of_interruption(item, error)
            if isinstance(error, NeedsTimeSkipping):
                item.user_properties.append((NOT_CHECKED, f"needs time skipping: {error}"))
                pytest.skip(f"needs time skipping: {error}")
        raise


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """Save a failed test's trace, or a passing test's histories, and then let go of them."""
    report = yield
    error = call.excinfo.value if call.excinfo else None
    if is_rule := _is_suite(getattr(item, "cls", None)):
        from tenantkit.plugin.suites import unlisted_rules

        vars(report)["tenantkit_unlisted"] = unlisted_rules(item)
    if is_rule or (report.failed and item.stash.get(SCENARIOS, None)):
        from tenantkit.plugin.secrets import withhold_values

        withhold_values(item, report, error, is_rule=is_rule)
    if report.failed and error and os.getenv("GITHUB_ACTIONS") == "true":
        _attach_annotations(item, error, report)
    if call.when == "call" and (item.stash.get(SCENARIOS, None) or item.stash.get(VERDICTS, None)):
        _attach_results(item, error, report)
        item.stash.get(SCENARIOS, []).clear()
        item.stash.get(RECORDS, []).clear()
    if taken := item.config.stash[_WARNINGS].take():
        from tenantkit.plugin.warnings import warnings_of

        vars(report)["tenantkit_warnings"] = warnings_of(item, taken)
    return report


def _attach_annotations(item: pytest.Item, error: BaseException, report: pytest.TestReport) -> None:
    errors = sys.modules.get("tenantkit.model.errors")
    if errors is not None and isinstance(error, errors.CheckFailed):
        from tenantkit.report.annotations import format_annotation

        first_of_each = {finding.code: finding for finding in reversed(error.findings)}
        vars(report)["tenantkit_annotations"] = [
            format_annotation(finding, source=str(item.path), context=f"in {item.nodeid}")
            for finding in first_of_each.values()
        ]


def _attach_results(
    item: pytest.Item, error: BaseException | None, report: pytest.TestReport
) -> None:
    """xdist sends a report's attributes along with it."""
    from tenantkit.plugin.failures import report_outcome
    from tenantkit.plugin.unused import unused_in

    if _wants_digests(item.config):
        from tenantkit.plugin.results import digest_of

        vars(report)["tenantkit_digest"] = digest_of(item, report, error).dumps()
    vars(report)["tenantkit_unused"] = unused_in(item)
    report_outcome(item, report, error)


def pytest_terminal_summary(terminalreporter: Any) -> None:
    """Annotate findings on GitHub, and list skips and known defects, lest they look passed."""
    for report in terminalreporter.stats.get("failed", ()):
        for annotation in getattr(report, "tenantkit_annotations", ()):
            terminalreporter.line(annotation)
    everything = [report for reports in terminalreporter.stats.values() for report in reports]
    reports = [report for report in everything if getattr(report, "when", None) == "call"]
    lines = [
        f"{report.nodeid}: {value}"
        for report in reports
        for name, value in getattr(report, "user_properties", ())
        if name == NOT_CHECKED
    ]
    lines += {line for report in reports for line in getattr(report, "tenantkit_unlisted", ())}
    warnings = [(r.nodeid, w) for r in everything for w in getattr(r, "tenantkit_warnings", ())]
    if warnings:
        from tenantkit.plugin.warnings import format_warnings

        terminalreporter.section("tenantkit: warnings")
        for block in format_warnings(warnings):
            terminalreporter.line(block)
    unused = [r.tenantkit_unused for r in reports if getattr(r, "tenantkit_unused", None)]
    if unused and not is_shard(terminalreporter.config):
        from tenantkit.plugin.unused import unused_by_all

        lines += unused_by_all(unused)
    if lines:
        terminalreporter.section("tenantkit: not checked, or known to fail")
        for line in sorted(lines):
            terminalreporter.line(line)
