"""Importing a repository's code from the copy under test, however it is installed."""

from __future__ import annotations

import contextlib
import filecmp
import json
import os
import re
import sys
from collections.abc import Iterator, Sequence
from importlib import metadata, util
from importlib.machinery import ModuleSpec
from pathlib import Path

from tenantkit.upgrade.copies import Copies

_PROJECT_FILES = ("pyproject.toml", "setup.cfg", "setup.py")


class OwnCode:
    """An import finder. It decides everything at the start, since the sandbox forbids file access.

    A name alone never makes an installed package the repository's: its path, its metadata or its
    content has to.
    """

    def __init__(self, copies: Copies) -> None:
        self._copies = copies
        self._namesakes: dict[str, set[Path]] = {}
        """By name, what could be a top-level module or package, in any of the copies."""
        self._projects: list[Path] = []
        self._places: dict[str, tuple[Path, list[str]]] = {}
        """By name, where to import it from, and a namespace package's other folders."""
        self._suspects: set[Path] = set()
        """Installed files that may be the repository's, and that differ between its revisions."""
        for copy in copies.all:
            self._index(copy)

    def install(self) -> None:
        """Take over this process's imports."""
        moved = {entry: str(self._copies.moved(Path(entry).resolve())) for entry in sys.path}
        ours = [entry for entry in sys.path if self._copies.covers(Path(entry).resolve())]
        # The checkout's folders stay at the end, for generated packages that git ignores.
        path = [*(moved[entry] if entry in ours else entry for entry in sys.path), *ours]
        # A project that is not installed at all still runs, and here it can hide no library.
        last = [str(folder) for folder in (Path.cwd(), Path.cwd() / "src") if folder.is_dir()]
        sys.path[:] = dict.fromkeys([*path, *last])
        names = {*self._namesakes, *self._installed_names()}
        for name in names - sys.stdlib_module_names - sys.modules.keys():
            with contextlib.suppress(ImportError, ValueError):
                if spec := util.find_spec(name):
                    self._place(spec)
        sys.meta_path.insert(0, self)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: object = None
    ) -> ModuleSpec | None:
        """A package's modules then come from its folder in the usual way."""
        if name not in self._places:
            return None
        place, portions = self._places[name]
        file = place if place.suffix == ".py" else place / "__init__.py"
        if os.path.isfile(file):
            return util.spec_from_file_location(name, file)
        if not (portions or os.path.isdir(place)):
            raise ModuleNotFoundError(f"No module named {name!r} in this revision", name=name)
        spec = ModuleSpec(name, None, is_package=True)
        spec.submodule_search_locations = [str(place), *portions]
        return spec

    def is_misplaced(self, file: Path) -> bool:
        """Whether a module from outside the tested copy may be another revision's code."""
        is_toolkits = file.is_relative_to(Path(__file__).resolve().parents[1])
        return not is_toolkits and (self._copies.covers(file) or file in self._suspects)

    def _index(self, copy: Path) -> None:
        for folder, folders, files in os.walk(copy):
            folders[:] = [n for n in folders if n[0] != "." and not n.endswith("-packages")]
            self._projects += (Path(folder, name) for name in _PROJECT_FILES if name in files)
            if "__init__.py" not in files or Path(folder) == copy:
                for name in (*folders, *(name for name in files if name.endswith(".py"))):
                    if (module := name.removesuffix(".py")).isidentifier():
                        self._namesakes.setdefault(module, set()).add(Path(folder, name))

    def _installed_names(self) -> Iterator[str]:
        """An editable install may give a folder another name."""
        for package in filter(self._was_built_here, metadata.distributions()):
            yield from filter(str.isidentifier, (package.read_text("top_level.txt") or "").split())

    def _place(self, spec: ModuleSpec) -> None:
        folders = list(spec.submodule_search_locations or ())
        for found in folders or ([spec.origin] if spec.has_location and spec.origin else []):
            installed = Path(found).resolve()
            if installed.is_relative_to(self._copies.tested):
                continue
            is_linked = self._copies.covers(installed)
            place = self._copies.moved(installed) if is_linked else self._source_of(installed)
            if place:
                self._places.setdefault(spec.name, (place, [] if spec.origin else folders))

    def _source_of(self, installed: Path) -> Path | None:
        """The place in the tested copy that an installed module or package was copied from."""
        namesakes = self._namesakes.get(installed.stem, ())
        shared = {one: files for one in namesakes if (files := _shared(installed, one))}
        if not shared:
            return None
        same = {one: sum(_is_same(*pair) for pair in shared[one].items()) for one in shared}
        ranked = sorted(
            shared, key=lambda one: (-same[one], -len(shared[one]), len(one.parts), one)
        )
        best, files = ranked[0], shared[ranked[0]]
        owners = list(_owners(installed.parent, list(files)))
        is_exact = 0 < same[best] == sum(bool(file.stat().st_size) for file in files)
        is_built_here = any(map(self._was_built_here, owners))
        if owners and not (is_exact or is_built_here or any(map(self._is_declared, owners))):
            return None
        self._suspects |= {
            f for one in shared for f, own in shared[one].items() if self._varies(own)
        }
        if not (same[best] or is_built_here):
            return None
        tested = (one for one in ranked if one.is_relative_to(self._copies.tested))
        place = next(tested, self._copies.tested / self._name_of(best))
        if _is_build_of(installed, place):
            self._suspects -= _shared(installed, place).keys()
            return None
        return place

    def _name_of(self, path: Path) -> Path:
        return next(path.relative_to(c) for c in self._copies.all if path.is_relative_to(c))

    def _varies(self, file: Path) -> bool:
        versions = (copy / self._name_of(file) for copy in self._copies.all)
        return not all(one.is_file() and filecmp.cmp(file, one, shallow=False) for one in versions)

    def _was_built_here(self, package: metadata.Distribution) -> bool:
        url = json.loads(package.read_text("direct_url.json") or "{}").get("url", "")
        folders = (self._copies.root, *self._copies.all)
        return any(f"{url}/".startswith(f"{folder.as_uri()}/") for folder in folders)

    def _is_declared(self, package: metadata.Distribution) -> bool:
        name = "[-_.]".join(map(re.escape, re.split(r"[-_.]+", package.name)))
        line = re.compile(rf"""\bname\s*=\s*["']?{name}(?![\w.-])""".encode(), re.IGNORECASE)
        return any(line.search(file.read_bytes()) for file in self._projects if file.is_file())


def _shared(installed: Path, source: Path) -> dict[Path, Path]:
    """Each installed Python file that the source has too, with its counterpart there."""
    files = source.rglob("*.py") if source.is_dir() else [source]
    pairs = ((installed / file.relative_to(source), file) for file in files)
    return {there: here for there, here in pairs if there.is_file() and here.is_file()}


def _is_same(one: Path, other: Path) -> bool:
    """Empty files say nothing of where they came from."""
    return bool(one.stat().st_size) and filecmp.cmp(one, other, shallow=False)


def _is_build_of(installed: Path, source: Path) -> bool:
    """Whether it is exactly this source, with generated or compiled modules that the copy lacks."""
    shared = _shared(installed, source)
    modules = {file for file in installed.rglob("*") if file.suffix in (".py", ".so", ".pyd")}
    is_whole = len(shared) == len(list(source.rglob("*.py"))) > 0
    is_same = is_whole and all(filecmp.cmp(*pair, shallow=False) for pair in shared.items())
    return is_same and bool(modules - shared.keys())


def _owners(site: Path, files: Sequence[Path]) -> Iterator[metadata.Distribution]:
    """The distributions that installed any of these files."""
    names = {file.relative_to(site).as_posix() for file in files}
    tops = {Path(name).parts[0].removesuffix(".py") for name in names}
    for package in metadata.distributions(path=[str(site)]):
        # System packages and eggs have no record of their files.
        record = package.read_text("RECORD")
        listed = (record or package.read_text("top_level.txt") or "").splitlines()
        if not (names if record else tops).isdisjoint(line.partition(",")[0] for line in listed):
            yield package
