"""Finding the programs of Temporal's test servers."""

from __future__ import annotations

import asyncio
import os
import platform
import shutil
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path

import temporalio
from temporalio.testing import WorkflowEnvironment

from tenantkit.model.errors import ServerError
from tenantkit.sdk.runtime import quiet_runtime

_TEST_SERVER = "temporal-test-server"
_DOWNLOAD_SECONDS = 120
_TEST_SERVER_REMEDY = (
    "install `tenantkit[offline]`, or point TENANTKIT_TEST_SERVER or --tenantkit-test-server at "
    "the temporal-test-server program for this platform; then run `tenantkit doctor`"
)
_DEV_SERVER_REMEDY = (
    "put Temporal's CLI on PATH as `temporal` (conda-forge has it as temporalio-cli), "
    "or point TENANTKIT_DEV_SERVER at it"
)


@dataclass(frozen=True)
class Binary:
    """A server's program, and how it was found."""

    path: str
    found: str
    remedy: str

    def error(self, problem: str, output: str = "") -> ServerError:
        """An error with all that someone needs in order to fix it."""
        rows = {
            "path": f"{self.path} ({self.found})",
            "platform": f"{platform.system()} {platform.machine()}",
            "stderr": "\n           ".join(output.strip().splitlines()[-12:]) or "(nothing)",
            "remedy": self.remedy,
        }
        lines = "".join(f"\n  {label:<8} {text}" for label, text in rows.items())
        return ServerError(f"the Temporal server {problem}{lines}")


async def find_test_server(given: str | None) -> Binary:
    """The given path, else beside the interpreter or on PATH, else the SDK's download."""
    if given:
        path = shutil.which(given) or os.path.expanduser(given)  # noqa: ASYNC240
        return Binary(path, "from the option or TENANTKIT_TEST_SERVER", _TEST_SERVER_REMEDY)
    beside = os.pathsep.join([os.path.dirname(sys.executable), sysconfig.get_path("scripts")])
    for found, folders in (("beside the interpreter", beside), ("on PATH", None)):
        if installed := shutil.which(_TEST_SERVER, path=folders):
            return Binary(installed, found, _TEST_SERVER_REMEDY)
    cache = cache_folder()
    if _downloaded(cache) is None:
        try:
            await download_test_server(cache)
        except Exception as error:
            missing = Binary(str(cache), "the download cache", _TEST_SERVER_REMEDY)
            problem = "is not installed, and the SDK could not download it"
            raise missing.error(problem, str(error) or type(error).__name__) from None
    return Binary(str(_downloaded(cache)), "in the download cache", _TEST_SERVER_REMEDY)


def find_dev_server() -> Binary:
    """Temporal's CLI, which holds the dev server."""
    if given := os.getenv("TENANTKIT_DEV_SERVER"):
        return Binary(given, "from TENANTKIT_DEV_SERVER", _DEV_SERVER_REMEDY)
    path = shutil.which("temporal")
    return Binary(path or "temporal", "on PATH" if path else "not on PATH", _DEV_SERVER_REMEDY)


def cache_folder() -> Path:
    """Where downloads go. Each SDK version picks its own server, so each has a folder."""
    caches = os.getenv("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.getenv("TENANTKIT_CACHE") or Path(caches, "tenantkit"), temporalio.__version__)


async def download_test_server(folder: Path) -> None:
    """The SDK downloads only as part of starting a server, so start one and stop it."""
    folder.mkdir(parents=True, exist_ok=True)  # noqa: ASYNC240
    async with asyncio.timeout(_DOWNLOAD_SECONDS):
        environment = await WorkflowEnvironment.start_time_skipping(
            download_dest_dir=str(folder), runtime=quiet_runtime()
        )
    await environment.shutdown()


def _downloaded(folder: Path) -> Path | None:
    complete = (p for p in folder.glob(f"{_TEST_SERVER}*") if p.suffix != ".downloading")
    return max(complete, default=None)
