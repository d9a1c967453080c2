"""Recordings that are used again only if recording again would give the same.

An entry's name has two parts. The first covers what is known before the tests run. The second
covers the variables, modules and folders that they turned out to use, which its manifest lists.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import re
import shlex
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from tenantkit.model.files import make_folder, write_file
from tenantkit.runtime.servers.executable import cache_folder
from tenantkit.upgrade.inputs import ALL_VARIABLES, Inputs
from tenantkit.upgrade.pytest_process import Tests

_MANIFEST = "manifest"
# These act before our plugin can see them read, or are read by native code or by tenantkit.
_ALWAYS_READ = re.compile(
    r"(PYTHON|TENANTKIT_(?!CACHE)|TEMPORAL_|LC_|UV_|POETRY_|PDM_|HATCH_|TOX|PYENV_).*"
    r"|PYTEST_(ADDOPTS|PLUGINS|DISABLE_PLUGIN_AUTOLOAD)|PATH|VIRTUAL_ENV|CONDA_PREFIX|TZ|LANG"
)
# These describe a CI job or a shell. They count only if something asks for one by name.
_PER_RUN = re.compile(
    r"(GITHUB|RUNNER|ACTIONS|CI|GITLAB|BUILDKITE|CIRCLE|BUILD|SSH|TERM|XDG_SESSION)_.*"
    r"|_|OLDPWD|SHLVL|HOSTNAME|INVOCATION_ID|JOURNAL_STREAM|SYSTEMD_EXEC_PID"
)


def recorded(
    tests: Tests, key_parts: Iterable[object], record: Callable[[Path], bool], spare: Path
) -> Path:
    """A folder that `record` has filled by running these tests, now or in an earlier run.

    `key_parts` must identify the copy's content. `record` is given `spare`, newly made, and says
    whether its result may be kept. A cache that cannot be written is done without.
    """
    entries, key = cache_folder() / "recordings", _digest([*key_parts, *_settings(tests)])
    for entry in sorted(entries.glob(f"{key}-*")):
        inputs = _inputs_if_intact(entry)
        if inputs is None:
            shutil.rmtree(entry, ignore_errors=True)
        elif entry.name == f"{key}-{_state(inputs)}":
            return entry
    make_folder(spare)
    may_keep, inputs = record(spare), tests.inputs
    # With no report from pytest, or an environment that has gone, a change could not be noticed.
    if may_keep and inputs.files and all(map(os.path.exists, inputs.files)):
        with contextlib.suppress(OSError):
            _keep(spare, inputs, entries / f"{key}-{_state(inputs)}")
    return spare


def _keep(recording: Path, inputs: Inputs, entry: Path) -> None:
    make_folder(entry.parent)
    manifest = {"inputs": json.loads(inputs.as_json()), "files": _hashes(recording)}
    with tempfile.TemporaryDirectory(prefix=".", dir=entry.parent) as holder:
        partial = shutil.copytree(recording, Path(holder, "entry"))
        write_file(partial / _MANIFEST, json.dumps(manifest))
        partial.rename(entry)  # This fails if another process came first.


def _inputs_if_intact(entry: Path) -> Inputs | None:
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        manifest, files = json.loads((entry / _MANIFEST).read_bytes()), _hashes(entry)
        del files[_MANIFEST]
        inputs = Inputs()
        inputs.add(manifest["inputs"])
        return inputs if files == manifest["files"] else None
    return None


def _settings(tests: Tests) -> Iterator[object]:
    """All that is known beforehand to select or change the tests."""
    copy = tests.copies.tested if tests.copies else tests.folder
    words = [*tests.command, *tests.arguments]
    yield [word.replace(str(copy), "") for word in (str(tests.folder), *words)]
    yield sys.version, _hashes(Path(__file__).parents[1], "*.py")
    yield _variables(filter(_ALWAYS_READ.fullmatch, os.environ))
    words += [shutil.which(tests.command[0]) or "", os.getenv("PYTEST_ADDOPTS", "")]
    for path in sorted(_paths_in(words, tests.folder)):
        if not (path.is_relative_to(copy) or copy.is_relative_to(path)):
            yield path, _hashes(path) if path.is_dir() else _hash(path)
    # What a shell script reads cannot be watched, so every variable that it mentions counts.
    files = _paths_in([*tests.command, shutil.which(tests.command[0]) or ""], tests.folder)
    scripts = [*tests.command, *map(_text_of, files)]
    yield _variables({name for text in scripts for name in re.findall(r"\$\{?(\w+)", text)})


def _paths_in(words: Iterable[str], folder: Path) -> set[Path]:
    """What exists of the paths in words such as `-cFILE`, `--a=FILE`, `@FILE` and `FILE::test`."""
    parts = list(words)
    for word in parts.copy():
        with contextlib.suppress(ValueError):
            parts += shlex.split(word)
    names = {re.sub(r"^(@|-\w|[\w-]+=)|::.*", "", part) for part in parts} - {""}
    return {(folder / name).resolve() for name in names if os.path.exists(folder / name)}


def _text_of(file: Path) -> str:
    with contextlib.suppress(OSError, UnicodeError):
        return file.read_text("utf-8") if file.is_file() else ""
    return ""


def _state(inputs: Inputs) -> str:
    """One digest of them all, so that no single variable's value can be guessed from it."""
    names = set(inputs.variables)
    if ALL_VARIABLES in names:
        names.update(name for name in os.environ if not _PER_RUN.fullmatch(name))
    names.discard("PYTEST_CURRENT_TEST")  # pytest reads it only to replace it.
    files = [(file, _hash(Path(file))) for file in sorted(inputs.files)]
    # The names of a folder's packages and of their metadata, which has their versions.
    folders = [
        (folder, sorted(one.name for one in Path(folder).glob("*") if one.name != "__pycache__"))
        for folder in sorted(inputs.folders)
    ]
    return _digest([_variables(names), files, folders])


def _variables(names: Iterable[str]) -> list[tuple[str, str | None]]:
    return [(name, os.getenv(name)) for name in sorted(names)]


def _hashes(folder: Path, pattern: str = "*") -> dict[str, str | None]:
    files = (f for f in sorted(folder.rglob(pattern)) if f.is_file() and f.suffix != ".pyc")
    return {file.relative_to(folder).as_posix(): _hash(file) for file in files}


def _hash(file: Path) -> str | None:
    with contextlib.suppress(OSError):
        if file.is_file():
            with file.open("rb") as stream:
                return hashlib.file_digest(stream, "sha256").hexdigest()
    return None


def _digest(parts: list[object]) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:24]
