"""A server process that cannot outlive this one."""

from __future__ import annotations

import atexit
import contextlib
import os
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path

from tenantkit.model.errors import ServerError
from tenantkit.model.files import write_file
from tenantkit.runtime.servers.executable import Binary
from tenantkit.runtime.servers.loopback import Confinement
from tenantkit.unpatched import asyncio, time

# The pipe closes however this process ends, even by SIGKILL; the guard then kills its group.
_GUARD = ["/bin/sh", "-c", "read -r _; kill -9 0"]
_GUARDED_START = """#!/bin/sh
(while kill -0 $$; do kill -0 $PPID || kill -9 $$; sleep 1; done) </dev/null >/dev/null 2>&1 &
exec {} "$@"
"""


class ServerProcess:
    """Starts at once and without blocking, so that one can warm up during the test before."""

    def __init__(
        self, binary: Binary, arguments: Callable[[int], Sequence[str]], port: int | None = None
    ) -> None:
        self.binary = binary
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        free, self._reservation = _reserve_port()
        self.port = port or free
        self._confinement: Confinement | None = None
        self._guard: subprocess.Popen[bytes] | None = None
        self._server: subprocess.Popen[bytes] | None = None
        atexit.register(self.stop)

        def launch() -> subprocess.Popen[bytes]:
            return subprocess.Popen(
                [binary.path, *arguments(self.port)],
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=self._output,
                process_group=self._guard.pid if self._guard else None,
            )

        try:
            if os.name == "posix":
                self._guard = subprocess.Popen(
                    _GUARD,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    process_group=0,
                )
            if binary.listens_everywhere:
                self._confinement = Confinement(self.port, launch)
            self._server = self._confinement.process if self._confinement else launch()
        except OSError as error:
            self.stop()
            raise binary.error(f"could not be started: {error.strerror}") from None

    @property
    def address(self) -> str:
        """Where clients connect."""
        return f"127.0.0.1:{self.port}"

    async def listening(self, timeout: float) -> None:
        """Wait until the port accepts connections."""
        deadline = time.monotonic() + timeout
        while not self._accepts():
            if error := self.death():
                raise error
            if time.monotonic() > deadline:
                raise self.error(f"did not listen within {timeout:g} s: is it the right program?")
            await asyncio.to_thread(time.sleep, 0.005)  # A test may have frozen the loop's clock.
        if self._confinement:
            self._confinement.warn_if_exposed()
        self._reservation.close()

    def death(self) -> ServerError | None:
        """The error to raise if the server has exited."""
        code = self._server.poll() if self._server else None
        if code is None:
            return None
        return self.error(f"was killed by signal {-code}" if code < 0 else f"exited with {code}")

    def error(self, problem: str) -> ServerError:
        """An error that quotes the end of what the server wrote."""
        self._output.seek(max(0, os.fstat(self._output.fileno()).st_size - 4000))
        return self.binary.error(problem, self._output.read().decode(errors="replace"))

    def kill(self) -> None:
        """Kill the server and whatever it started. It keeps nothing worth a graceful stop."""
        if self._guard is not None and self._guard.returncode is None:
            with contextlib.suppress(OSError):
                os.killpg(self._guard.pid, signal.SIGKILL)
        if self._server is not None:
            self._server.kill()

    def stop(self) -> None:
        """Kill it, and wait until it has gone."""
        atexit.unregister(self.stop)
        self.kill()
        if self._guard is not None and self._guard.returncode is None:
            self._guard.communicate()
        if self._server is not None:
            self._server.wait()
        self._reservation.close()
        self._output.close()

    def _accepts(self) -> bool:
        with socket.socket() as probe:
            probe.settimeout(1)
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


def _reserve_port() -> tuple[int, socket.socket]:
    """On Linux a bound, silent socket keeps the port from other tests but not from the server."""
    reservation = socket.socket()
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reservation.bind(("127.0.0.1", 0))
    port = reservation.getsockname()[1]
    if sys.platform != "linux":
        reservation.close()
    return port, reservation


def guarded_program(path: str, folder: Path) -> str:
    """A program for the SDK to start, which becomes this one and cannot outlive this process."""
    if os.name != "posix" or not os.access(path, os.X_OK):
        return path
    script = folder / f"server-{zlib.crc32(os.fsencode(path)):x}"
    if not script.exists():
        write_file(script, os.fsencode(_GUARDED_START.format(shlex.quote(path))))
        script.chmod(0o700)
    return str(script)
