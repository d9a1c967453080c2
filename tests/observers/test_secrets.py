"""Nothing that an activity sends or logs is saved or printed, whatever it is called."""

import gzip
import json
import logging
import sqlite3
import subprocess
import urllib.request
from contextlib import closing
from dataclasses import replace
from datetime import timedelta

import httpx
import pytest
import requests
import sqlalchemy
import structlog
from temporalio import activity, workflow
from temporalio.exceptions import ApplicationError

import tenantkit
from tenantkit import Call, Destination, Settings, Trace
from tenantkit.checks import Value, check_isolation, check_residency
from tenantkit.model.outside import safe_url
from tenantkit.report.html.page import write_report
from tenantkit.report.html.section import section_of
from tenantkit.report.recap import format_recap
from tenantkit.report.text import format_failures
from tenantkit.runtime.observers.withholding import with_observations
from tenantkit.runtime.state.limits import Limits
from tenantkit.runtime.state.scenario_state import ScenarioState
from tests.observers.sender import Sender, found, run

# Joined here, so that no traceback's source line holds one.
KEY, HEX, WORD = "".join(["ZQX", "aB3dE5gH7jK9"]), "5ec2e7" * 5, "".join(["sword", "fish"])
LEAK = {("isolation/foreign-data", "violation")}


def outputs(kit, folder):
    trace, policy = kit.trace, tenantkit.policy_of(kit.adapter)
    tenantkit.save_trace(trace, folder / "trace.json")
    write_report(folder / "r.html", [section_of("all", [(trace, policy)], kit.verdicts)], title="")
    files = [(folder / name).read_text() for name in ("trace.json", "r.html")]
    return "\n".join([*files, repr(trace), format_recap(trace), format_failures(kit.verdicts)])


def secrets_in(text):
    return [line[:200] for line in text.splitlines() if any(s in line for s in (KEY, HEX, WORD))]


def sending_secrets(server, folder):
    def send(order):
        login = server.url.replace("//", f"//me:{WORD}@")
        requests.post(f"{login}/{WORD}/{HEX}?a={KEY}", json={"b": KEY, KEY: order["first"]})
        requests.post(server.url, json={"c": WORD, "text": "a " * 9000}, headers={"D": KEY})
        requests.post(server.url, data={"e": WORD}, files={"f": KEY.encode()})
        requests.post(server.url, data=gzip.compress(KEY.encode()))
        with closing(sqlite3.connect(":memory:")) as db:
            db.execute(f"SELECT ?, '{WORD}'", [KEY])
        (folder / HEX).write_text(KEY)
        logging.getLogger("shop").warning(f"{WORD} %s", KEY, extra={"g": HEX})
        structlog.get_logger().warning(WORD, h=KEY)

    return send


async def test_no_value_is_kept_and_a_saved_trace_gives_the_same_verdict(eu, tmp_path):
    adapter = Sender(sending_secrets(eu, tmp_path))

    kit = await run(adapter, "isolation")

    assert secrets_in(outputs(kit, tmp_path)) == []
    assert found(kit.verdicts) == LEAK
    saved = tenantkit.load_trace(tmp_path / "trace.json")
    assert check_isolation(saved, tenantkit.policy_of(adapter)).findings == kit.verdicts[0].findings
    first, second = (
        c.values[-1] for c in saved.outside_calls if c.path == saved.outside_calls[0].path
    )
    assert (first.key, first.size, first.data) == (
        "body",
        len(eu.bodies[0]),
        {"*": kit.canary("north")},
    )
    assert first.digest == second.digest != saved.outside_calls[1].values[-1].digest


async def test_values_are_kept_for_those_who_ask(eu, tmp_path):
    adapter = Sender(sending_secrets(eu, tmp_path))

    kit = await run(adapter, "isolation", settings=Settings(show_values=True))

    request = kit.trace.outside_calls[0]
    assert request.destination == f"{eu.url}/{WORD}/{HEX}"
    assert request.values[-1].data == {"b": KEY, KEY: kit.canary("north")}
    assert len(repr(kit.trace.outside_calls[1])) < 20_000
    assert found(kit.verdicts) == LEAK


def a_refused_row(_):
    with sqlalchemy.create_engine("sqlite://").begin() as db:
        db.execute(sqlalchemy.text("INSERT INTO absent VALUES (:a, :b)"), {"a": WORD, "b": KEY})


def an_echo(url):
    requests.post(url, json={"pin": WORD}, headers={"X-Pass": f"Key {KEY}"})
    raise ValueError(f"absent: {KEY} is no key of {WORD!r}")


def a_logged_line(_):
    logging.getLogger("shop").warning("trying %s", f"{WORD}7")
    raise ValueError(f"{WORD}7 did not work")


def a_login(url):
    requests.post(url, auth=("me", WORD))
    raise ValueError(f"wrong password: {WORD!r}")


FAILING = {
    "httpx": lambda url: httpx.get(f"{url}/denied?a={WORD}", verify=False).raise_for_status(),
    "requests": lambda url: requests.get(f"{url}/denied?{KEY}").raise_for_status(),
    "urllib3": lambda url: requests.get(f"{url.replace('http', 'https')}/{WORD}/{HEX}", timeout=1),
    "http.client": lambda url: urllib.request.build_opener().open(f"{url}/{HEX} {KEY}"),
    "SQLAlchemy": a_refused_row,
    "an echo": an_echo,
    "a logged line": a_logged_line,
    "a login": a_login,
    "a command": lambda _: subprocess.run(["false", "--password", WORD], check=True),
    "a header that is never sent": lambda url: requests.get(url, headers={"A": f"{KEY}m4\n{HEX}"}),
}


@pytest.mark.parametrize("fail", FAILING.values(), ids=FAILING)
async def test_an_error_does_not_quote_what_was_sent(fail, eu, tmp_path):
    kit = tenantkit.Harness(Sender(lambda order: fail(eu.url)), checks=["isolation"])
    async with kit:
        await (await kit.start("north")).ends()

    assert kit.trace.calls[0].error
    assert secrets_in(outputs(kit, tmp_path)) == []


@workflow.defn(sandboxed=False)
class Insists:
    @workflow.run
    async def run(self, url: str) -> None:
        await workflow.execute_activity("echo", url, start_to_close_timeout=timedelta(hours=1))


async def test_a_hang_does_not_quote_it_either(eu):
    @activity.defn
    async def echo(url: str) -> None:
        an_echo(url)

    kit = tenantkit.Harness(workflows=[Insists], activities=[echo], max_attempts=2)
    with pytest.raises(tenantkit.Stuck, match=r"absent: \[hidden\] is no key") as raised:
        async with kit:
            await kit.execute_workflow(Insists, eu.url)

    assert secrets_in(f"{raised.getrepr(style='short')} {raised.value.findings}") == []


async def test_an_error_keeps_its_ordinary_words_and_its_canaries(eu):
    def send(order):
        requests.post(f"{eu.url}/payments", json={"state": "declined", "id": order["key"]})
        text = (
            f"ChargeCardWorkflowV2: payments declined {order['key']} at {eu.url}/{order['first']}"
        )
        raise ApplicationError(text, non_retryable=True)

    kit = tenantkit.Harness(Sender(send), checks=[])
    async with kit:
        await (await kit.start("north", key="case-17")).ends()

    assert kit.trace.calls[0].error == (
        "ApplicationError: ChargeCardWorkflowV2: "
        f"payments declined case-17 at {eu.url}/… {kit.canary('north')}"
    )


async def test_a_webhook_that_is_declared_by_its_whole_url(eu, tmp_path):
    hook = f"{eu.url}/hooks/{KEY}"
    destinations = Destination(hook, tenant="north"), Destination(f"{eu.url}/h*", region="eu")
    adapter = Sender(lambda order: requests.post(hook), *destinations)

    kit = await run(adapter, "isolation", "residency")

    assert secrets_in(outputs(kit, tmp_path)) == []
    saved, policy = tenantkit.load_trace(tmp_path / "trace.json"), tenantkit.policy_of(adapter)
    again = [check(saved, policy).findings for check in (check_isolation, check_residency)]
    assert again == [verdict.findings for verdict in kit.verdicts]
    assert [finding.message for verdict in kit.verdicts for finding in verdict.findings] == [
        f"south's send called {eu.url}/hooks/…, which belongs to north",
        f"south belongs in us, but its send called {eu.url}/hooks/… in eu",
    ]
    later = replace(policy, destinations=[Destination(f"{eu.url}/hooks/other", tenant="north")])
    assert ("outside/not-observed", "inconclusive") in found([check_isolation(saved, later)])


@pytest.mark.parametrize(
    ("url", "pattern", "shown"),
    [
        ("https://a.example:443/", "b.example", "https://a.example:443/"),
        ("https://a.example:443/open/sesame", "a.example", "https://a.example:443/…"),
        ("https://a.example:443/x/north/y", "a.example", "https://a.example:443/…/north/…"),
        ("https://a.example:443/v1/pay/7", "https://a.example/v1/*", "https://a.example:443/v1/…"),
        (f"https://a.example:443/{HEX}", f"a.example/{HEX}", "https://a.example:443/…"),
        ("file:///tmp/out/Report 1.csv", "b.example", "file:///tmp/out/Report 1.csv"),
        (f"file:///tmp/session_{HEX}/a", "b.example", "file:///tmp/…/a"),
    ],
)
def test_how_much_of_a_url_is_shown(url, pattern, shown):
    matched = [one for one in [Destination(pattern)] if one.matches(url)]

    assert safe_url(url, matched, "north".__eq__) == shown


async def test_of_temporals_headers_only_the_tenants_id_is_saved(tmp_path):
    policy = tenantkit.Policy(tenant_of=["header:context.org", lambda sent: sent.headers["at"][3:]])
    state = ScenarioState(policy, Limits(timeout=1))
    headers = {"context": {"org": "west", "pass": KEY}, "auth": WORD, "at": "at:west"}
    values = tuple(Value("header", name, data) for name, data in headers.items())
    call = Call(name="send", started=state.clock.now(), values=values)
    trace = with_observations(Trace(calls=(call,)), state)

    tenantkit.save_trace(trace, tmp_path / "trace.json")

    assert trace.calls[0].values == values
    text = (tmp_path / "trace.json").read_text()
    assert secrets_in(text) == []
    context, _, at = (value["data"] for value in json.loads(text)["calls"][0]["values"])
    assert (context["org"], at) == ("west", "at:west")
