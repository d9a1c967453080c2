"""Finding the project whose tests are being run.

pytest's rootdir will not do. It is chosen before plugins' options are known, so an option's value
that is an existing path counts as a test path; and `-c` and `--rootdir` put it anywhere.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

_TABLE = pytest.StashKey[dict[str, Any]]()
_PYTEST_FILES = {
    "pytest.toml": b"",
    ".pytest.toml": b"",
    "pytest.ini": b"",
    ".pytest.ini": b"",
    "pyproject.toml": b"[tool.pytest",
    "tox.ini": b"[pytest]",
    "setup.cfg": b"[tool:pytest]",
}


def table_of(config: pytest.Config) -> dict[str, Any]:
    """The project's `[tool.tenantkit]`, with absolute paths."""
    from tenantkit.config.pyproject import read_config

    if _TABLE not in config.stash:
        config.stash[_TABLE] = next(filter(None, map(read_config, pyprojects(config))), {})
    return config.stash[_TABLE]


def pyprojects(config: pytest.Config) -> list[Path]:
    """The files that may hold the settings, likeliest first."""
    paths = _test_paths(config)
    own = [file for path in (_common(paths), *paths) for file in _nearest(path, "pyproject.toml")]
    # Another project's settings are not for these tests, unless that project contains theirs.
    around = [
        file
        for folder in (config.invocation_params.dir, config.rootpath)
        for file in _nearest(folder, "pyproject.toml")
        if not own or own[0].is_relative_to(file.parent)
    ]
    named = config.inipath if config.getoption("inifilename") else None
    first = [named] if named and named.name == "pyproject.toml" else []
    return list(dict.fromkeys([*first, *own, *around]))


def root_of(config: pytest.Config) -> Path:
    """The rootdir that the test paths alone would give, unless one around them was asked for."""
    tests, current = _common(_test_paths(config)), config.invocation_params.dir
    was_chosen = config.getoption("rootdir") or config.getoption("inifilename")
    if was_chosen and tests.is_relative_to(config.rootpath):
        return config.rootpath
    for folder in (tests, *tests.parents):
        for name, heading in _PYTEST_FILES.items():
            if os.path.isfile(folder / name) and heading in (folder / name).read_bytes():
                return folder
    for file in (*_nearest(tests, "pyproject.toml"), *_nearest(tests, "setup.py")):
        return file.parent
    return current if tests.is_relative_to(current) else tests


def _test_paths(config: pytest.Config) -> list[Path]:
    """The folders of the command line's tests, or else the current one."""
    current = config.invocation_params.dir
    given = config.getoption("file_or_dir", None) or ()  # With --help it is never parsed.
    paths = (Path(os.path.abspath(current / str(one).partition("::")[0])) for one in given)
    folders = [path if path.is_dir() else path.parent for path in paths if os.path.exists(path)]
    return list(dict.fromkeys(folders)) or [current]


def _common(paths: list[Path]) -> Path:
    first = paths[0]
    shared = (f for f in (first, *first.parents) if all(p.is_relative_to(f) for p in paths))
    return next(shared, first)


def _nearest(start: Path, name: str) -> Iterator[Path]:
    for folder in (start, *start.parents):
        if os.path.isfile(folder / name):
            yield folder / name
            return
