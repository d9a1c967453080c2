"""`tenantkit doctor`."""

from __future__ import annotations

import asyncio
import platform
import shutil
import time
from datetime import timedelta
from importlib.metadata import version

import click
from temporalio import workflow

from tenantkit.config.settings import Settings
from tenantkit.model.errors import ServerError
from tenantkit.report.text import printable
from tenantkit.runtime.harness import Harness
from tenantkit.runtime.servers.executable import find_dev_server, find_test_server

_WAIT = timedelta(hours=48)
_PATIENCE_SECONDS = 30


@workflow.defn(sandboxed=False)
class CheckUp:
    """Says how many seconds passed over its timer."""

    @workflow.run
    async def run(self) -> float:
        began = workflow.time()
        await workflow.sleep(_WAIT)
        return workflow.time() - began


@click.command()
@click.option(
    "--test-server",
    envvar="TENANTKIT_TEST_SERVER",
    metavar="PATH",
    help="The time-skipping server's executable. Default: the one that tests use.",
)
def doctor(test_server: str | None) -> None:
    """Check that tests can run here, by running a workflow on the time-skipping server."""
    _say("python", f"{platform.python_version()} on {platform.system()} {platform.machine()}")
    for package in ("tenantkit", "temporalio", "pytest"):
        _say(package, version(package))
    dev = find_dev_server()
    if shutil.which(dev.path):
        _say("dev server", f"{dev.path} ({dev.found})")
    else:
        _say("dev server", f"none; for --tenantkit-server dev, {dev.remedy}")
    asyncio.run(_run_a_workflow(test_server))


async def _run_a_workflow(test_server: str | None) -> None:
    binary = await find_test_server(test_server)
    _say("test server", f"{binary.path} ({binary.found})")
    began = time.monotonic()
    settings = Settings(test_server=test_server, timeout=_PATIENCE_SECONDS)
    try:
        async with Harness(workflows=[CheckUp], settings=settings) as kit:
            slept = timedelta(seconds=await (await kit.start_workflow(CheckUp)).result())
    except ServerError:
        raise
    except Exception as error:
        raise binary.error(f"started, but did not run a workflow: {error}") from None
    hours, seconds = slept / timedelta(hours=1), time.monotonic() - began
    _say("workflow", f"ok: a timer of {hours:.0f} hours passed in {seconds:.1f} s, and it replays")


def _say(label: str, text: str) -> None:
    click.echo(printable(f"{label:<12} {text}"))
