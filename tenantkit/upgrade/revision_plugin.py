"""A pytest plugin for `upgrade-check`: it imports from a copy, and notes what else the tests use.

It acts on import, since other plugins may import the project or read variables as they load.
"""

from __future__ import annotations

import os
import sys
import sysconfig
import uuid
from collections.abc import Iterator
from pathlib import Path
from types import FrameType
from typing import Any

import pytest

from tenantkit.model.files import write_file
from tenantkit.upgrade.copies import Copies
from tenantkit.upgrade.inputs import ALL_VARIABLES, Inputs
from tenantkit.upgrade.own_code import OwnCode

_MAPPING_MODULES = ("os", "collections.abc", "_collections_abc")


class _NotingEnviron(os._Environ[Any]):  # noqa: SLF001  Nothing public tells of a read.
    """`os.environ` and `os.environb`, once they note what is read."""

    _loop: object = None
    """The line that last went through all the variables, which is no interest in any one."""

    def __getitem__(self, name: Any) -> Any:
        value_is_wanted = _reader() not in (None, self._loop)
        if value_is_wanted and isinstance(name, str | bytes):
            _inputs.variables.add(os.fsdecode(name))
        return super().__getitem__(name)

    def __iter__(self) -> Iterator[Any]:
        if reader := _reader():
            self._loop = reader
            _inputs.variables.add(ALL_VARIABLES)
        return super().__iter__()


def _reader() -> object:
    """The line that is reading. None if it is ours, since watching a test reads every variable."""
    frame: FrameType | None = sys._getframe(2)  # noqa: SLF001
    while frame and frame.f_globals.get("__name__") in _MAPPING_MODULES:
        frame = frame.f_back
    if frame is None or str(frame.f_globals.get("__name__")).startswith("tenantkit."):
        return None
    return frame.f_code, frame.f_lineno


_inputs, _copies = Inputs(), Copies.from_environment()
_own_code = OwnCode(_copies)
_own_code.install()
os.environ.__class__ = getattr(os, "environb", os.environ).__class__ = _NotingEnviron
sys.dont_write_bytecode = False  # The sandbox would compile the copy's modules for every run.


@pytest.hookimpl(trylast=True)
def pytest_sessionfinish(session: pytest.Session) -> None:
    """Report to the command. Each of xdist's workers does so too."""
    imported = {Path(file).resolve() for file in _module_files()}
    outside = {file for file in imported if not file.is_relative_to(_copies.tested)}
    folders = {Path(entry).resolve() for entry in sys.path}
    _inputs.files |= {*map(str, outside), os.path.realpath(sys.executable)}
    _inputs.folders |= {str(folder) for folder in folders if not _copies.covers(folder)}
    report = session.config.getoption("--tenantkit-exchange") / uuid.uuid4().hex
    write_file(report.with_suffix(".inputs"), _inputs.as_json())
    for file in sorted(filter(_own_code.is_misplaced, outside))[:1]:
        write_file(report.with_suffix(".misplaced"), os.fsencode(file))


def _module_files() -> Iterator[str]:
    """Those outside the standard library. Asking a lazy module for `__file__` would import it."""
    standard = sysconfig.get_path("stdlib")
    for name, module in sys.modules.copy().items():
        if issubclass(type(module), type(sys)) and name != "__main__":
            file = object.__getattribute__(module, "__dict__").get("__file__")
            is_file = isinstance(file, str) and os.path.isfile(file)
            if is_file and not (file.startswith(standard) and "-packages" not in file):
                yield file
