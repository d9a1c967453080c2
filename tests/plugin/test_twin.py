"""However a test is written, it ends the same way watched as on the bare SDK."""

import asyncio
import shutil
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from temporalio.testing import WorkflowEnvironment

from tests.tools import require_tool

pytestmark = pytest.mark.slow

ACTIVITIES_ALONE = ["--dynamic-config-value", "activity.enableStandalone=true"]


async def outcomes(folder, side, *options):
    command = [sys.executable, "-m", "pytest", "-n", "3", f"--junitxml={side}.xml", *options]
    run = await asyncio.create_subprocess_exec(*command, cwd=folder, stdout=asyncio.subprocess.PIPE)
    output, _ = await run.communicate()
    cases = ElementTree.parse(folder / f"{side}.xml").iter("testcase")
    ended = {case.get("name"): [c.tag for c in case if c.tag != "properties"] for case in cases}
    return ended, output.decode()


async def test_every_way_to_write_a_test_ends_the_same_way_watched(tmp_path, monkeypatch):
    require_tool("temporal", "temporalio-cli")
    shutil.copy(Path(__file__).with_name("ways_of_testing.py"), tmp_path / "test_ways.py")
    monkeypatch.setenv("TEST_SERVER", str(Path(sys.executable).with_name("temporal-test-server")))
    async with await WorkflowEnvironment.start_local(
        dev_server_existing_path=shutil.which("temporal"), dev_server_extra_args=ACTIVITIES_ALONE
    ) as outside:
        monkeypatch.setenv("OUTSIDE_SERVER", outside.client.service_client.config.target_host)
        (bare, _), (watched, output) = await asyncio.gather(
            outcomes(tmp_path, "bare", "-p", "no:tenantkit"),
            outcomes(tmp_path, "watched", "--tenantkit-watch", "--tenantkit-timeout=4"),
        )

    assert [name for name in bare if "failure" in bare[name]] == ["test_one_that_fails_either_way"]
    assert watched == bare, output
    assert f"watched {sum(ended != ['skipped'] for ended in bare.values())} tests" in output
    # A replay gets the values back, so only what keeps a state or is a library's goes unjudged.
    assert "PARCELS" not in output.partition("tenantkit: warnings")[2]
    assert "partly watched" not in output


def test_a_project_without_pytest_asyncio_gets_no_warning_of_it(pytester):
    pytester.makepyfile("def test_sum():\n    assert 1 + 1 == 2\n")
    result = pytester.runpytest_subprocess("-W", "error")

    result.assert_outcomes(passed=1, warnings=0)
    assert result.stderr.str() == ""
