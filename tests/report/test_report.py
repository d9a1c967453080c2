"""The report as a browser shows it."""

import asyncio
import os
from dataclasses import replace
from datetime import timedelta

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By

from tenantkit import CheckFailed, Fault, Finding, Harness, Place, Settings, Tenant, Trace, Verdict
from tenantkit.adapter import policy_of
from tenantkit.coverage.measure import CoverageTarget, Tally
from tenantkit.coverage.transitions import route_of
from tenantkit.histories import record_history
from tenantkit.histories.store import history_json
from tenantkit.model.durations import format_roughly
from tenantkit.model.history import Event, Value
from tenantkit.model.store import from_plain, to_plain
from tenantkit.report.html.page import write_report
from tenantkit.report.html.section import Section, section_of
from tenantkit.report.text import natural_order
from tests.replay.command import invoke
from tests.suites.parcels import Parcels, Scan
from tests.tools import require_tool

FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --window-size=1400,900"
)
HOSTILE = (
    "\"'></i></title></svg><img src=x onerror=document.title='run'><script>{{7*7}}\u202e\udc80"
)
POLICY = policy_of(Parcels())


@pytest.fixture(scope="module")
def browser():
    options = webdriver.ChromeOptions()
    options.binary_location = require_tool("chromium", "chromium")
    service = webdriver.ChromeService(require_tool("chromedriver", "chromium-driver"))
    for flag in FLAGS.split() + ["--no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, service) as driver:
        yield driver


@pytest.fixture
def show(browser, tmp_path):
    def show(*sections, title="report", coverage=None):
        write_report(tmp_path / "report.html", sections, title=title, coverage=coverage)
        browser.get((tmp_path / "report.html").as_uri())
        return lambda selector: browser.find_elements(By.CSS_SELECTOR, selector)

    yield show
    assert browser.get_log("browser") == []


@pytest.fixture(scope="module")
def kit():
    """Two parcels with a retry, a crash, a wait of days, and an inspection in the wrong region."""

    async def scenario():
        async with harness as kit:
            kit.stub("scan").returns(Scan(suspicious=True))
            runs = [await kit.start(tenant) for tenant in ("ant", "bee")]
            await kit.settle()
            await kit.crash()
            await kit.advance(timedelta(days=3))
            kit.inject(Fault("fail", "ship", tenant="ant"))
            for run in runs:
                await run.decide(True)
                await run.result()

    harness = Harness(Parcels("region"), workflow_cache=0, settings=Settings(seed=1))
    with pytest.raises(CheckFailed):
        asyncio.run(scenario())
    return harness


def texts(elements):
    return [element.get_property("textContent").strip() for element in elements]


def is_on_screen(browser, element):
    return browser.execute_script(
        "const box = arguments[0].getBoundingClientRect();"
        "return arguments[0].contains(document.elementFromPoint(box.left + 2, box.top + 8));",
        element,
    )


def test_a_finding_comes_first_and_leads_to_its_place(browser, show, kit):
    find = show(section_of("the test", [(kit.trace, POLICY)], kit.verdicts))
    sections = [section.get_attribute("id") for section in find("main > section")]
    assert sections == ["findings", "timelines", "steps"]
    assert texts(find(".finding h3 code")) == ["residency/activity"]
    find(".section > summary")[0].click()
    find("a.place")[0].click()
    [chosen] = find(".chosen")
    assert chosen.text == "inspect"
    assert is_on_screen(browser, chosen)
    assert "on eu in eu" in find("#inspector")[0].text
    assert kit.trace.canaries["bee"] in find("#inspector")[0].text


def test_lanes_regions_retries_faults_crashes_and_folds_are_marked(show, kit):
    find = show(section_of("the test", [(kit.trace, POLICY)], kit.verdicts))
    assert texts(find(".lane > summary strong")) == ["ant", "bee"]
    assert texts(find(".lane:last-child .mark.r0")) == ["inspect"]
    assert texts(find(".lane:last-child .mark.r1")) == ["weigh", "scan", "remind", "ship"]
    assert texts(find(".mark.retried")) == ["ship \u00d72"]
    assert texts(find(".mark.fault")) == ["fail ship"]
    assert texts(find(".mark.crash")) == ["crash"]
    assert texts(find(".mark.stubbed")) == ["scan", "scan"]
    assert find(".fold")[0].text == "2d"
    assert find(".fold")[0].size["width"] < find(".track")[0].size["width"] / 10


def test_a_folded_waits_label_is_whole_or_hidden(browser, show, kit):
    run = kit.trace.runs[0]
    gaps = [timedelta(days=9, hours=23) * (n % 3 == 0) for n in range(len(run.events))]
    events = (
        replace(e, time=e.time + sum(gaps[:n], timedelta(0))) for n, e in enumerate(run.events)
    )
    many = Trace(runs=(replace(run, events=tuple(events)),))
    find = show(*(section_of("waits", [(one, POLICY)], kit.verdicts) for one in (many, kit.trace)))
    browser.execute_script("document.querySelectorAll('details').forEach(d => d.open = true)")

    boxes = [(one.rect, one.find_element(By.TAG_NAME, "span").rect) for one in find(".fold")]

    seen = [(fold, text) for fold, text in boxes if text["y"] < fold["y"] + fold["height"] - 1]
    assert seen
    assert all(0 < text["width"] <= fold["width"] + 1 for fold, text in seen)


def test_each_step_and_tenant_has_its_figures(show, kit):
    policy = replace(POLICY, costs={"ship": 2.5})
    find = show(*(section_of(name, [(kit.trace, policy)], []) for name in ("one", "two")))
    by_step, by_tenant, by_both = (
        [texts(row.find_elements(By.TAG_NAME, "td")) for row in table.find_elements(By.XPATH, "tr")]
        for table in find(".figures tbody")
    )
    assert [[*row[:3], row[-1]] for row in by_step if row[0] == "ship"] == [
        ["ship", "6", "66%", "10"]
    ]
    assert [(row[0], row[-1]) for row in by_tenant] == [("ant", "5"), ("bee", "5")]
    assert [row[1:4] for row in by_both if row[0] == "ship"] == [
        ["ant", "4", "50%"],
        ["bee", "2", "100%"],
    ]


def test_untested_and_undeclared_edges_are_marked(show, kit):
    tally = Tally()
    tally.add_routes(map(route_of, kit.trace.runs), "the test")
    taken = {(t.source, t.target) for t in tally.coverage().transitions}
    graph = frozenset(taken - {("scan", "inspect")} | {("scan", "ship")})
    find = show(coverage=tally.coverage(CoverageTarget("declared", {"Delivery": graph})))
    assert texts(find(".arc.untested")) == ["Delivery: scan -> ship (untested)"]
    assert texts(find(".arc.undeclared")) == ["Delivery: scan -> inspect (the test)"]
    assert find(".arc.untested")[0].value_of_css_property("stroke-dasharray") != "none"
    assert "Nothing was checked" in find("#findings")[0].text


def test_hostile_text_stays_text(browser, show, kit):
    values = (Value("input", HOSTILE, HOSTILE),)
    run = kit.trace.runs[0]
    events = tuple(replace(e, name=HOSTILE, task_queue=HOSTILE, values=values) for e in run.events)
    run = replace(run, workflow_id=HOSTILE, workflow_type=HOSTILE, tenant=HOSTILE, events=events)
    policy = replace(POLICY, tenants=[Tenant(HOSTILE, region=HOSTILE)], regions={HOSTILE: ["*"]})
    place = Place(HOSTILE, HOSTILE, run.run_id, 5, HOSTILE)
    finding = Finding(HOSTILE, HOSTILE, places=(place,), likely=HOSTILE, detail=HOSTILE)
    verdict = Verdict(HOSTILE, (finding,), {HOSTILE: 1}, (HOSTILE,))
    scenario = (replace(kit.trace, runs=(run,)), policy)
    tally = Tally(registered={HOSTILE})
    tally.add_routes([route_of(run)], HOSTILE)
    section = section_of(HOSTILE, [scenario], [verdict], error=HOSTILE, rerun=HOSTILE)

    find = show(section, title=HOSTILE, coverage=tally.coverage())
    find("a.place")[0].click()
    shown = HOSTILE.replace("\u202e\udc80", "\\u202e\\udc80")
    assert browser.title == shown
    assert texts(find(".lane strong, #inspector strong")) == [shown, shown]
    assert "<img src=x" in find("#inspector pre")[0].text
    assert (len(find("script")), find("img, [onerror], [src], link")) == (1, [])
    assert "\u202e" not in browser.page_source


def test_a_thousand_workflows_can_be_searched_and_a_finding_reached(browser, show, kit, tmp_path):
    runs = [
        replace(
            run,
            workflow_id=f"parcel-{n}",
            run_id=f"run-{n}",
            events=tuple(replace(e, time=e.time + timedelta(minutes=n)) for e in run.events),
        )
        for n, run in enumerate(kit.trace.runs * 500)
    ]
    finding = Finding("a/b", "late", places=(Place("found", "parcel-987", "run-987", 5),))
    scenario = (replace(kit.trace, runs=tuple(runs)), POLICY)
    find = show(section_of("load", [scenario], [Verdict("a", (finding,))]))
    assert len(find(".lane .row")) == 1000
    assert (tmp_path / "report.html").stat().st_size < 3_000_000

    find("#filter")[0].send_keys("parcel-123")
    assert len(find(".lane .row:not([hidden])")) == 1
    find("a.place")[0].click()
    [chosen] = find(".chosen")
    assert is_on_screen(browser, chosen)
    assert chosen.find_element(By.XPATH, "../../button").text.startswith("parcel-987")


def test_a_section_survives_as_plain_data_and_keeps_the_scenarios_with_findings(kit):
    other = (replace(kit.trace, runs=(replace(kit.trace.runs[0], run_id="other"),)), POLICY)
    section = section_of("rule", [other, (kit.trace, POLICY), *[other] * 50], kit.verdicts)
    assert [len(timeline.rows) for timeline in section.timelines] == [2]
    assert from_plain(Section, to_plain(section)) == section
    assert len(section_of("rule", [other] * 50).timelines) == 1


def test_audit_links_its_findings_and_hides_values(kit, tmp_path):
    for history in kit.histories:
        (tmp_path / f"{history.run_id}.json").write_text(history_json(history))
    (tmp_path / "policy.toml").write_text(
        'tenant = ["input:0.tenant"]\n[regions]\neu = "eu"\nus = "us"\n'
        '[tenants.ant]\nregion = "eu"\n[tenants.bee]\nregion = "us"\n'
    )
    report = tmp_path / ".out" / "audit.html"
    outcome = invoke("audit", tmp_path, "--policy", tmp_path / "policy.toml", "--report", report)
    page = report.read_text(encoding="utf-8")
    assert outcome.exit_code == 1
    for expected in ("residency/activity", 'href="#at-0-0-0"', 'id="at-0-0-0"', "<strong>ant<"):
        assert expected in page
    assert "canary" not in page


@pytest.mark.parametrize("asked", [False, True])
def test_replay_draws_piped_histories_and_shows_values_only_if_asked(kit, tmp_path, asked):
    options = ["--workflows", "tests.suites.parcels", "--passthrough", "tenantkit"]
    options += ["--report", tmp_path / "replay.html", *["--show-values"] * asked]
    outcome = invoke("replay", "-", *options, stdin=history_json(kit.histories[0]))
    page = (tmp_path / "replay.html").read_text(encoding="utf-8")
    assert outcome.exit_code == 0, outcome.output
    assert "<span>inspect</span>" in page
    assert (kit.trace.canaries["ant"] in page) == asked


def test_an_unreadable_history_is_shown_as_not_checked(kit, tmp_path):
    record_history(kit.histories[0], tmp_path / "histories")
    (tmp_path / "histories" / "cut.json").write_text("{")
    options = ["--workflows", "tests.suites.parcels", "--passthrough", "tenantkit"]
    outcome = invoke("replay", tmp_path / "histories", *options, "--report", tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert outcome.exit_code == 2
    assert "1 not checked" in page
    assert "cut.json" in page


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(0.012, "12ms"), (1.5, "1.5s"), (59.99, "1m"), (3661, "1h 1m"), (172799.9, "2d")],
)
def test_durations_read_well(seconds, text):
    assert format_roughly(seconds) == text


def test_a_long_run_keeps_every_step_on_one_level(kit):
    run, second = kit.trace.runs[0], timedelta(seconds=0.01)
    events = [run.events[0]]
    for number in range(2, 4002, 2):
        time = run.events[0].time + number * second
        begun = Event(id=number, time=time, kind="ActivityTaskScheduled", name="weigh")
        ended = replace(begun, id=number + 1, time=time + second, kind="ActivityTaskCompleted")
        events += [begun, replace(ended, begun_by=number)]
    trace = Trace(runs=(replace(run, events=tuple(events)),))

    [timeline] = section_of("long", [(trace, POLICY)], []).timelines

    steps = [mark for mark in timeline.rows[0].marks if mark.kind == "step"]
    assert (len(steps), {mark.level for mark in steps}, timeline.dense) == (2000, {0}, True)


def test_numbered_tenants_are_in_order():
    names = ["tenant-10", "7", "tenant-2", "tenant"]

    assert sorted(names, key=natural_order) == ["7", "tenant", "tenant-2", "tenant-10"]
