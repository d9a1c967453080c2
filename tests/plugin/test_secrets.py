"""What pytest prints of a failed rule or harness holds no credential."""

import pytest

TESTS = """
import asyncio
from dataclasses import dataclass

import httpx

import tenantkit
from tests.observers.sender import Sender

PIN = "sword" + "fish"


def denied(*_):
    client = httpx.Client(transport=httpx.MockTransport(lambda _: httpx.Response(403)))
    client.get(f"https://api.example/?pin={PIN}").raise_for_status()


@dataclass
class Unusable(tenantkit.Adapter):
    password: str = PIN


class TestUnusable(tenantkit.IsolationSuite):
    adapter = Unusable()


class TestCannotStart(tenantkit.IsolationSuite):
    adapter = Sender(print, world=denied)


async def test_harness(tenant_harness):
    async with tenant_harness(Sender(denied)) as kit:
        await (await kit.start("north")).result()


async def test_harness_in_a_group(tenant_harness):
    async with tenant_harness(Sender(denied)) as kit, asyncio.TaskGroup() as group:
        group.create_task((await kit.start("north")).result())


def test_unrelated(password=PIN):
    assert not password.isalpha(), "it is too weak"
"""


def run(pytester, pytestconfig, *options):
    pytester.makeini(f"[pytest]\nasyncio_mode = auto\npythonpath = {pytestconfig.rootpath}")
    pytester.makepyfile(test_it=TESTS)
    return pytester.runpytest_subprocess(*options)


@pytest.mark.parametrize("style", ["auto", "native"])
def test_neither_in_the_terminal_nor_in_a_file(pytester, pytestconfig, style):
    files = [f"--tb={style}", "--junitxml=out.xml", "--tenantkit-report=out.html"]
    result = run(pytester, pytestconfig, "-k", "one_after_another or harness", *files)

    result.assert_outcomes(failed=4)
    saved = [*pytester.path.glob("out.*"), *pytester.path.glob(".tenantkit/traces/*")]
    for text in (result.stdout.str(), *(path.read_text() for path in saved)):
        assert "swordfish" not in text
    assert result.stdout.str().count("'403 Forbidden' for url 'https://api.example/…'") >= 3


def test_the_report_does_not_copy_another_tests_traceback(pytester, pytestconfig):
    run(pytester, pytestconfig, "-k", "unrelated", "--tenantkit-report=out.html")

    report = (pytester.path / "out.html").read_text()
    assert "it is too weak" in report
    assert "swordfish" not in report
