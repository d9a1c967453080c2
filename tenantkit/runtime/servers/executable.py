"""Finding the programs of Temporal's test servers."""

from __future__ import annotations

import contextlib
import os
import platform
import shutil
import sys
import sysconfig
import uuid
from dataclasses import dataclass
from pathlib import Path

import temporalio
from temporalio.testing import WorkflowEnvironment

from tenantkit.model.errors import ServerError, how_to_install
from tenantkit.model.files import make_folder, write_file
from tenantkit.runtime.state.limits import Limits
from tenantkit.sdk.private import PARTIAL_DOWNLOAD
from tenantkit.sdk.runtime import quiet_runtime
from tenantkit.unpatched import asyncio

_TEST_SERVER = "temporal-test-server"
_POINT_AT_IT = (
    "point TENANTKIT_TEST_SERVER or --tenantkit-test-server at the temporal-test-server program "
    "for this platform; then run `tenantkit doctor`"
)
_SYSTEMS_WITH_A_WHEEL = ("Linux", "Darwin")
_MACHINES_WITH_A_WHEEL = ("x86_64", "aarch64", "arm64")
_FAILED_DOWNLOAD = "failed-download.txt"
_DEV_SERVER_REMEDY = (
    "put Temporal's CLI on PATH as `temporal` (conda-forge has it as temporalio-cli), "
    "or point TENANTKIT_DEV_SERVER at it"
)

_PROCESS_ID = uuid.uuid4().hex
# The SDK's own, since the one that watched tests get looks for the server here.
_start_time_skipping = WorkflowEnvironment.start_time_skipping


@dataclass(frozen=True)
class Binary:
    """A server's program, and how it was found."""

    path: str
    found: str
    remedy: str
    listens_everywhere: bool = True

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


async def find_test_server(given: str | None, limits: Limits | None = None) -> Binary:
    """The given path, else beside the interpreter or on PATH, else the SDK's download."""
    remedy = f"{how_to_install('offline')}; or {_POINT_AT_IT}" if _has_wheel() else _POINT_AT_IT
    if given:
        path = shutil.which(given) or os.path.expanduser(given)  # noqa: ASYNC240
        return Binary(path, "from the option or TENANTKIT_TEST_SERVER", remedy)
    beside = os.pathsep.join([os.path.dirname(sys.executable), sysconfig.get_path("scripts")])
    for found, folders in (("beside the interpreter", beside), ("on PATH", None)):
        if installed := shutil.which(_TEST_SERVER, path=folders):
            return Binary(installed, found, remedy)
    cache = cache_folder()
    if _downloaded(cache) is None:
        error = _failure_in_this_session(cache) or await _download(cache, limits or Limits())
        if _downloaded(cache) is None:
            missing = Binary(str(cache), "the download cache", remedy)
            raise missing.error("is not installed, and the SDK could not download it", error)
    return Binary(str(_downloaded(cache)), "in the download cache", remedy)


def find_dev_server() -> Binary:
    """Temporal's CLI, which holds the dev server."""
    path, found = os.getenv("TENANTKIT_DEV_SERVER"), "from TENANTKIT_DEV_SERVER"
    if not path:
        path = shutil.which("temporal")
        found = "on PATH" if path else "not on PATH"
    return Binary(path or "temporal", found, _DEV_SERVER_REMEDY, listens_everywhere=False)


def cache_folder() -> Path:
    """Where downloads go. Each SDK version picks its own server, so each has a folder."""
    caches = os.getenv("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.getenv("TENANTKIT_CACHE") or Path(caches, "tenantkit"), temporalio.__version__)


async def download_test_server(folder: Path) -> None:
    """The SDK starts what it downloads. An unknown flag ends that server before it listens."""
    make_folder(folder)
    start = asyncio.ensure_future(
        _start_time_skipping(
            download_dest_dir=str(folder),
            test_server_extra_args=["--only-downloading"],
            runtime=quiet_runtime(),
        )
    )
    try:
        while _downloaded(folder) is None:
            if (await asyncio.wait([start], timeout=0.05))[0]:
                await start.result().shutdown()
                return
    finally:
        start.cancel()


async def _download(folder: Path, limits: Limits) -> str:
    """Gives what went wrong. The file may be there all the same, if only its start was slow."""
    error = ""
    try:
        async with asyncio.timeout(limits.download):
            try:
                await download_test_server(folder)
            except Exception as raised:
                error = str(raised) or type(raised).__name__
            # The SDK gives another process's download only 20 seconds.
            while _downloaded(folder) is None and _is_downloading(folder):
                await asyncio.sleep(0.05)
    except TimeoutError:
        error = f"the download took over {limits.download:g} seconds"
    if _downloaded(folder) is None:
        with contextlib.suppress(OSError):
            write_file(folder / _FAILED_DOWNLOAD, f"{_session()}\n{error}")
    return error


def _failure_in_this_session(folder: Path) -> str:
    """Behind a firewall that drops packets, every test would otherwise wait out the download."""
    with contextlib.suppress(OSError):
        session, _, error = (folder / _FAILED_DOWNLOAD).read_text("utf-8").partition("\n")
        if session == _session():
            return error
    return ""


def _session() -> str:
    return os.getenv("PYTEST_XDIST_TESTRUNUID") or _PROCESS_ID


def _has_wheel() -> bool:
    system, machine = platform.system(), platform.machine()
    return system in _SYSTEMS_WITH_A_WHEEL and machine in _MACHINES_WITH_A_WHEEL


def _is_downloading(folder: Path) -> bool:
    return any(folder.glob(f"{_TEST_SERVER}*{PARTIAL_DOWNLOAD}"))


def _downloaded(folder: Path) -> Path | None:
    complete = (p for p in folder.glob(f"{_TEST_SERVER}*") if p.suffix != PARTIAL_DOWNLOAD)
    return max(complete, default=None)
