"""Keeping the time-skipping server to loopback.

It listens on all interfaces, and has no option for that. On Linux 5.7 and later its parent can take
a copy of the socket, and bind that to the loopback device, without privileges.
"""

from __future__ import annotations

import contextlib
import ctypes
import errno
import itertools
import os
import socket
import sys
import threading
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from tenantkit.model.verdict import Finding
from tenantkit.model.warnings import EXPOSED, keep_warnings

_PIDFD_OPEN, _PIDFD_GETFD = 434, 438
_LOOPBACK = bytes([127, 0, 0, 1])
_POLL_SECONDS = 0.001
_POLLS_PER_SEARCH = 25
_FIRST_DESCRIPTORS = range(3, 48)


class Confinement:
    """Waits for a starting server's socket in a thread, since the event loop may be busy."""

    def __init__(self, port: int, pid: int | None = None) -> None:
        """With no `pid`, the server is any process that this one is about to start."""
        self._port = port
        self._root = pid or os.getpid()
        self._pids = [pid] if pid else []
        # What runs already cannot be the server, so nobody need read its parent.
        self._parents = dict.fromkeys(() if pid else _processes(), 0)
        self._is_confined = False
        self._obstacle = "no process that was started here owns its socket"
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._poll, name="tenantkit-loopback", daemon=True)
        if sys.platform == "linux":
            self._thread.start()
        else:
            self._obstacle = "that needs Linux"

    def finish(self) -> None:
        """Call it once the server listens. It is then confined, or there is a warning."""
        self.stop()
        if not self._is_confined and sys.platform == "linux":
            self._search()
        if not self._is_confined:
            finding = Finding(
                EXPOSED,
                "the time-skipping server listens on all interfaces, without authentication, and "
                f"could not be kept to loopback: {self._obstacle}",
                severity="warning",
                likely="use a firewall, or --tenantkit-server dev; in a container, publish no port",
            )
            keep_warnings([finding])

    def stop(self) -> None:
        """Stop waiting."""
        self._stopped.set()
        if self._thread.is_alive():
            self._thread.join()

    def _poll(self) -> None:
        for count in itertools.count(1):
            for pid in self._pids if _is_taken(self._port) else ():
                self._confine(pid, _FIRST_DESCRIPTORS)
            if count % _POLLS_PER_SEARCH == 0 and not self._is_confined:
                self._search()
            if self._is_confined or self._stopped.wait(_POLL_SECONDS):
                return

    def _search(self) -> None:
        """Look at every descriptor of every descendant: the program may be a wrapper."""
        for pid in _processes() - self._parents.keys():
            self._parents[pid] = _parent_of(pid)
        self._pids = [pid for pid in self._family(self._root) if pid != os.getpid()]
        for pid in self._pids:
            try:
                descriptors: Iterable[int] = map(int, os.listdir(f"/proc/{pid}/fd"))
            except OSError:
                descriptors = _FIRST_DESCRIPTORS
            self._confine(pid, descriptors)

    def _family(self, pid: int) -> Iterator[int]:
        yield pid
        for child, parent in self._parents.items():
            if parent == pid:
                yield from self._family(child)

    def _confine(self, pid: int, descriptors: Iterable[int]) -> None:
        try:
            for copy in _sockets_on(self._port, pid, descriptors):
                with copy:
                    is_open_to_all = copy.getsockname()[0] in ("0.0.0.0", "::")
                    if is_open_to_all:
                        copy.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
                    if is_open_to_all or copy.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
                        self._is_confined = True
        except ProcessLookupError:
            pass
        except OSError as error:
            self._obstacle = f"the system refuses access to its socket ({error.strerror})"


@contextlib.contextmanager
def confining(port: int | None = None) -> Iterator[int]:
    """Around the SDK's start of a server. Gives the port that the server must use."""
    free, reservation = reserve_port()
    with reservation:
        confinement = Confinement(port or free)
        try:
            yield port or free
        finally:
            confinement.stop()
        confinement.finish()


def reserve_port() -> tuple[int, socket.socket]:
    """On Linux a bound, silent socket keeps the port from other tests but not from the server."""
    reservation = socket.socket()
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reservation.bind(("127.0.0.1", 0))
    port = reservation.getsockname()[1]
    if sys.platform != "linux":
        reservation.close()
    return port, reservation


def _is_taken(port: int) -> bool:
    """False while nothing listens there. It costs far less than looking through descriptors."""
    libc, yes = _libc(), ctypes.byref(ctypes.c_int(1))
    address = socket.AF_INET.to_bytes(2, sys.byteorder) + port.to_bytes(2) + _LOOPBACK + bytes(8)
    probe = libc.socket(socket.AF_INET, socket.SOCK_STREAM | os.O_CLOEXEC, 0)
    try:
        libc.setsockopt(probe, socket.SOL_SOCKET, socket.SO_REUSEADDR, yes, 4)
        return bool(libc.bind(probe, address, len(address)))
    finally:
        libc.close(probe)


def _sockets_on(port: int, pid: int, descriptors: Iterable[int]) -> Iterator[socket.socket]:
    """Copies of the process's sockets that are bound to this port."""
    libc, address = _libc(), ctypes.create_string_buffer(128)
    process = _syscall(_PIDFD_OPEN, pid, 0)
    try:
        for descriptor in descriptors:
            try:
                copy = _syscall(_PIDFD_GETFD, process, descriptor)
            except OSError as error:
                if error.errno == errno.EBADF:
                    continue
                raise
            is_socket = libc.getsockname(copy, address, ctypes.byref(ctypes.c_uint(128))) == 0
            family = int.from_bytes(address.raw[:2], sys.byteorder)
            is_ip = is_socket and family in (socket.AF_INET, socket.AF_INET6)
            if is_ip and int.from_bytes(address.raw[2:4]) == port:
                # Told that it does not block, Python leaves alone the mode that both copies share.
                yield socket.socket(family, socket.SOCK_STREAM | socket.SOCK_NONBLOCK, 0, copy)
            else:
                libc.close(copy)
    finally:
        libc.close(process)


def _syscall(number: int, first: int, second: int) -> int:
    result: int = _libc().syscall(*map(ctypes.c_long, (number, first, second, 0)))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


@cache
def _libc() -> ctypes.PyDLL:
    """Its calls keep the GIL. Winning that back from a busy test takes 5 ms each time."""
    return ctypes.PyDLL(None, use_errno=True)


def _processes() -> set[int]:
    try:
        return {int(name) for name in os.listdir("/proc") if name.isdecimal()}
    except OSError:
        return set()


def _parent_of(pid: int) -> int:
    try:
        return int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])
    except (OSError, IndexError):
        return 0
