"""Keeping the time-skipping server to loopback.

It asks to listen on all interfaces, and has no option for that. On Linux a seccomp filter holds its
`bind` until the address has been changed to loopback. That takes no privileges, nor any call that
a container's default profile refuses.
"""

from __future__ import annotations

import contextlib
import ctypes
import io
import os
import platform
import re
import select
import socket
import struct
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future

from tenantkit.model.verdict import Finding
from tenantkit.model.warnings import EXPOSED, keep_warnings

Launch = Callable[[], subprocess.Popen[bytes]]

_OLDEST_KERNEL = (5, 5)
_SECCOMP_AND_BIND = {"x86_64": (317, 49), "aarch64": (277, 200)}
_NO_NEW_PRIVILEGES, _SET_FILTER, _WITH_LISTENER_AT_FULL_SPEED = 38, 1, 8 | 4
_LOAD, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_NOTIFY, _ALLOW = 0x7FC00000, 0x7FFF0000
_RECEIVE, _SEND, _CONTINUE = 0xC0502100, 0xC0182101, 1
_HELD_CALL = struct.Struct("=QI28xQ32x")
"""A `seccomp_notif`: its id, the thread, and the call's second argument."""
_LOOPBACK = bytes([127, 0, 0, 1])
_HOSTS: dict[int, tuple[int, bytes]] = {
    socket.AF_INET: (4, _LOOPBACK),
    socket.AF_INET6: (8, bytes(10) + b"\xff\xff" + _LOOPBACK),
}
"""For each family, where an address holds its host, and the host that clients connect to."""
_POLL_MILLISECONDS = 100


class Confinement:
    """Starts a server from a thread of its own, since a filter stays on its thread for good."""

    def __init__(self, port: int, launch: Launch) -> None:
        self._port = port
        self._obstacle: str | None = "no process that was started here owns its socket"
        self._caller = threading.get_native_id()
        started = Future[subprocess.Popen[bytes]]()
        self._thread = threading.Thread(
            target=self._supervise, args=(launch, started), name="tenantkit-loopback", daemon=True
        )
        self._thread.start()
        self.process = started.result()

    def warn_if_exposed(self) -> None:
        """Call it once the server listens."""
        if self._obstacle:
            finding = Finding(
                EXPOSED,
                "the time-skipping server listens on all interfaces, without authentication, and "
                f"could not be kept to loopback: {self._obstacle}",
                severity="warning",
                likely="use a firewall, or --tenantkit-server dev; in a container, publish no port",
            )
            keep_warnings([finding])

    def _supervise(self, launch: Launch, started: Future[subprocess.Popen[bytes]]) -> None:
        listener = None
        try:
            try:
                listener = self._hold_binds()
            except OSError as error:
                self._obstacle = error.strerror
            started.set_result(launch())
        except BaseException as error:
            started.set_exception(error)
        else:
            if listener is not None:
                self._answer_binds(listener, started.result())
        finally:
            if listener is not None:
                os.close(listener)

    def _hold_binds(self) -> int:
        """Filter this thread and what it starts. Gives the descriptor where held calls arrive."""
        numbers = _SECCOMP_AND_BIND.get(platform.machine())
        kernel = tuple(map(int, re.findall(r"\d+", platform.release())[:2]))
        if sys.platform != "linux" or numbers is None or kernel < _OLDEST_KERNEL:
            raise OSError(0, "that needs Linux 5.5 or later")
        if threading.get_native_id() == self._caller:
            raise OSError(0, "that needs a real thread, and threading is patched")
        seccomp, bind = numbers
        steps = [
            (_LOAD, 0, 0, 0),
            (_JUMP_IF_EQUAL, 0, 1, bind),
            (_RETURN, 0, 0, _NOTIFY),
            (_RETURN, 0, 0, _ALLOW),
        ]
        code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
        program = struct.pack("HP", len(steps), ctypes.addressof(code))
        _call("prctl", _NO_NEW_PRIVILEGES, 1, 0, 0, 0)
        return _call("syscall", seccomp, _SET_FILTER, _WITH_LISTENER_AT_FULL_SPEED, program)

    def _answer_binds(self, listener: int, server: subprocess.Popen[bytes]) -> None:
        """Until the server has its port, which is the last that it asks for."""
        held, is_bound = select.poll(), False
        held.register(listener, select.POLLIN)
        while not is_bound and server.poll() is None:
            # It is an error to answer a process that was killed meanwhile.
            with contextlib.suppress(OSError):
                if held.poll(_POLL_MILLISECONDS):
                    call = ctypes.create_string_buffer(_HELD_CALL.size)
                    _call("ioctl", listener, _RECEIVE, call)
                    number, thread, address = _HELD_CALL.unpack(call.raw)
                    is_its_port = self._confine(thread, address)
                    _call("ioctl", listener, _SEND, struct.pack("QqiI", number, 0, 0, _CONTINUE))
                    is_bound = is_its_port

    def _confine(self, thread: int, address: int) -> bool:
        """Change the address, in the server's memory, if it is the server's port on any host."""
        try:
            with io.FileIO(f"/proc/{thread}/mem", "r+") as memory:
                asked = os.pread(memory.fileno(), 24, address)
                family = int.from_bytes(asked[:2], sys.byteorder)
                if family not in _HOSTS or int.from_bytes(asked[2:4]) != self._port:
                    return False
                offset, loopback = _HOSTS[family]
                if not any(asked[offset : offset + len(loopback)]):
                    os.pwrite(memory.fileno(), loopback, address + offset)
        except OSError as error:
            self._obstacle = f"the system refuses access to its memory ({error.strerror})"
            return False
        self._obstacle = None
        return True


def _call(function: str, *arguments: object) -> int:
    words = (ctypes.c_long(one) if isinstance(one, int) else one for one in arguments)
    result: int = getattr(ctypes.CDLL(None, use_errno=True), function)(*words)
    if result < 0:
        reason = os.strerror(ctypes.get_errno())
        raise OSError(ctypes.get_errno(), f"the system refuses a seccomp filter ({reason})")
    return result
