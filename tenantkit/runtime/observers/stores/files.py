"""Files as a store: the scenario's folder, and each file that was written elsewhere."""

from __future__ import annotations

import functools
import os
import re
import sysconfig
import tempfile
from collections.abc import Container, Iterable, Iterator, Sequence

from tenantkit.model.outside import without_random_names
from tenantkit.model.ownership import Ownership
from tenantkit.model.stored import Entry, Store, Unreadable
from tenantkit.runtime.observers.stores.contents import content_of, records_by_tenant, with_records
from tenantkit.runtime.state.outgoing import Outgoing
from tenantkit.runtime.state.scenario_state import ScenarioState
from tenantkit.runtime.state.sent import Backlog, Sent

UNNAMED = "(unnamed)"
"""Stands for the name of a file that has none, or whose name cannot be read."""
_MOST_MEGABYTES = 256
_CHUNK = 1024 * 1024
_TESTS_FOLDER = re.compile(r".*/pytest-of-[^/]+/pytest-\d+(?:/popen-gw\d+)?/[^/]+(?=/)")
_OF_THE_SYSTEM = (
    *(f"{path}/" for path in (sysconfig.get_path("stdlib"), os.path.expanduser("~/.cache"))),
    *("/dev/null", "/proc/", "/sys/", "/etc/", "/usr/lib/", "/usr/share/"),
)
_OF_A_PACKAGE = re.compile(r"/(?:(?:site|dist)-packages|__pycache__)/")
# A database's own files keep deleted data in free pages. Its rows are listed as a store of theirs.
_DATABASE_FOLDERS = {"PG_VERSION", ".minio.sys"}
_DATABASE_HEADERS = (b"SQLite format 3\0", b"REDIS0", b"VALKEY0")
_DATABASE_ENDINGS = ("-wal", "-shm", "-journal", ".aof")


def is_a_librarys(path: str) -> bool:
    """Whether it belongs to the system or to an installed package, as their caches do."""
    return path.startswith(_OF_THE_SYSTEM) or bool(_OF_A_PACKAGE.search(path))


def url_of(path: str) -> str:
    """The URL of an absolute path."""
    return f"file:///{path.replace(os.sep, '/').lstrip('/')}"


class Files:
    """One scenario's files."""

    def __init__(self, state: ScenarioState, *, by_record: bool = False) -> None:
        self._ownership = Ownership(state.policy) if by_record else None
        self._folder, self._canaries = state.recorder.folder, state.canaries
        self._real_folder = self._folder and os.path.realpath(self._folder)
        # A name in one of these, such as the user's, says nothing of whose a file is.
        usual = {os.getcwd(), tempfile.gettempdir(), os.path.expanduser("~")}
        self._roots = [self._folder, *sorted(usual, key=len, reverse=True)]

    def describe(self, call: Outgoing, ownership: Ownership) -> None:
        """Say which file a call read, wrote or deleted."""
        path = self._path_of(call)
        if call.operation in ("log", "run") or path.endswith(UNNAMED) or is_a_librarys(path):
            return
        root = self._root_of(path)
        call.store = url_of(root)
        if call.operation == "read":
            call.read = with_records(_entry(root, path, call.received), ownership)
        elif call.operation == "delete":
            call.deleted = [_entry(root, path, call.received)]
        else:
            call.written = [_entry(root, path, call.sent)]

    def stores(self, calls: Sequence[Outgoing]) -> Iterator[Store]:
        """Log files are left out, since their lines have been judged as they were written."""
        files = [call for call in calls if call.kind == "file"]
        logs = {self._path_of(call) for call in files if call.operation == "log"}
        written = {
            self._path_of(call)
            for call in files
            if call.operation not in ("log", "run", "read", "delete")
        }
        paths: dict[str, list[str]] = {}
        for path in sorted(path for path in written if not is_a_librarys(path)):
            paths.setdefault(self._root_of(path), []).append(path)
        if self._folder:
            paths[self._folder] = list(_files_in(self._folder))
        for root, within in paths.items():
            kept = [path for path in within if path not in logs]
            yield Store(url_of(root), functools.partial(self._entries, root, kept, written))

    def _path_of(self, call: Outgoing) -> str:
        path = call.url.removeprefix("file://")
        is_inside = self._folder and path.startswith(f"{self._real_folder}/")
        return self._folder + path.removeprefix(self._real_folder) if is_inside else path

    def _root_of(self, path: str) -> str:
        root = next((one for one in self._roots if one and path.startswith(f"{one}/")), None)
        if root != self._folder and (own := _TESTS_FOLDER.match(path)):
            return own[0]
        return root or "/".join(path.split("/")[:2])

    def _entries(self, root: str, paths: Iterable[str], written: Container[str]) -> Iterator[Entry]:
        backlog, size = Backlog(), 0
        backlog.canaries = self._canaries
        for path in paths:
            if not os.path.isfile(path) or path.endswith(_DATABASE_ENDINGS):
                continue
            contents = Sent(backlog)
            with open(path, "rb") as file:
                if file.peek().startswith(_DATABASE_HEADERS):
                    continue
                while chunk := file.read(_CHUNK):
                    contents.add(chunk)
                    if (size := size + len(chunk)) > _MOST_MEGABYTES * _CHUNK:
                        raise Unreadable(f"its files hold over {_MOST_MEGABYTES} MB")
            yield (entry := _entry(root, path, contents))
            # One that no step wrote may be configuration. One under a tenant's name is all its own.
            ownership = self._ownership if path in written else None
            if ownership and not ownership.of_key(f"{entry.collection}/{entry.key}"):
                yield from records_by_tenant(entry, ownership)


def _entry(root: str, path: str, contents: Sent) -> Entry:
    folder, _, name = path.removeprefix(root).rpartition("/")
    return Entry(without_random_names(folder.lstrip("/")), name, content_of(contents))


def _files_in(folder: str) -> Iterator[str]:
    for top, folders, names in os.walk(folder):
        folders.sort()
        if _DATABASE_FOLDERS.isdisjoint((*folders, *names)) and not is_a_librarys(f"{top}/"):
            yield from (os.path.join(top, name) for name in sorted(names))
        else:
            folders.clear()
