"""Copies of a git repository, at a revision or as it stands, in which its tests can run."""

from __future__ import annotations

import ast
import contextlib
import os
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tenantkit.model.errors import UsageError
from tenantkit.upgrade.pytest_process import Tests


@dataclass(frozen=True)
class Checkout:
    """The user's repository. Nothing here writes to it."""

    root: Path
    prefix: Path
    """The current folder, below the root."""

    @staticmethod
    def here() -> Checkout:
        """The one that holds the current folder."""
        root = Path(_git(Path.cwd(), "rev-parse", "--show-toplevel").removesuffix("\n")).resolve()
        return Checkout(root, Path.cwd().resolve().relative_to(root))

    def commit(self, revision: str) -> str:
        """The id of the commit that a revision names."""
        try:
            name = f"{revision}^{{commit}}"
            return _git(self.root, "rev-parse", "--verify", "--end-of-options", name).strip()
        except UsageError:
            raise UsageError(
                f"git cannot find the commit {revision!r}. CI checkouts are shallow, so fetch it "
                "first"
            ) from None

    def copy_commit(self, commit: str, into: Path) -> Path:
        """Copy a commit via a temporary index, since `git archive` omits export-ignored files."""
        into.mkdir()
        own_index = {"GIT_INDEX_FILE": f"{into}.index"}
        _git(self.root, "read-tree", commit, **own_index)
        _git(self.root, "checkout-index", "--all", f"--prefix={into}/", **own_index)
        return into

    def copy_working_tree(self, into: Path) -> Path:
        """With uncommitted changes and new files, and without what git ignores."""
        listed = _git(self.root, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
        names = [Path(name) for name in dict.fromkeys(listed.split("\0")) if name]
        environments = {name.parent for name in names if name.name == "pyvenv.cfg"}
        for name in names:
            source = self.root / name
            is_wanted = ".tenantkit" not in name.parts and environments.isdisjoint(name.parents)
            if is_wanted and (source.is_file() or source.is_symlink()):
                (into / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(source, into / name, follow_symlinks=False)
        return into

    def tests_in(
        self, copy: Path, arguments: Sequence[str], command: Sequence[str], hash_seed: int
    ) -> Tests:
        """The copy's tests, with the copy ahead of any editable install on the import path."""
        folder = copy / self.prefix
        if not folder.is_dir():
            raise UsageError(f"the --base revision has no folder {self.prefix}")
        entries = [Path(entry).resolve() for entry in sys.path if "-packages" not in entry]
        mapped = [copy / e.relative_to(self.root) for e in entries if e.is_relative_to(self.root)]
        path = [str(p) for p in (*mapped, folder / "src") if p.is_dir()]
        environment = {
            **{name: value for name, value in os.environ.items() if name not in _NOT_PASSED_ON},
            "PYTHONPATH": os.pathsep.join([*path, *filter(None, [os.getenv("PYTHONPATH")])]),
            "PYTHONHASHSEED": str(hash_seed),
        }
        moved = [
            argument.replace(f"{self.root}{os.sep}", f"{copy}{os.sep}") for argument in arguments
        ]
        return Tests(folder, moved, command, environment)


_NOT_PASSED_ON = ("PYTHONDONTWRITEBYTECODE", "GITHUB_ACTIONS")


def refuse_foreign_code(sources: Iterable[str], copy: Path, which: str) -> None:
    """Reject imports from outside the copy, or both revisions would run the same code."""
    outside = [Path(file) for file in sources if not Path(file).resolve().is_relative_to(copy)]
    ours = {file.parts[-2:] for file in copy.rglob("*.py")} if outside else set()
    for file in (file for file in outside if file.parts[-2:] in ours):
        raise UsageError(
            f"the tests of {which} imported {file} instead of that revision's copy. Put the "
            "package's parent folder on PYTHONPATH, or give a --test-command that installs it"
        )


def defined_workflows(copy: Path) -> set[str]:
    """The workflow types in the source outside tests, as far as reading it can tell."""
    files = (f for f in copy.rglob("*.py") if not any(map(_is_aside, f.relative_to(copy).parts)))
    return {name for file in files for name in _workflows_in(file)}


def _is_aside(name: str) -> bool:
    return name.startswith((".", "test", "conftest")) or name.endswith("_test.py")


def _workflows_in(file: Path) -> Iterator[str]:
    with contextlib.suppress(OSError, SyntaxError, ValueError):
        source = file.read_bytes()
        nodes = ast.walk(ast.parse(source)) if b"workflow.defn" in source else ()
        for node in (node for node in nodes if isinstance(node, ast.ClassDef)):
            for mark in (d for d in node.decorator_list if "workflow.defn" in ast.unparse(d)):
                named = (k.value for k in getattr(mark, "keywords", ()) if k.arg == "name")
                name = next(named, ast.Constant(node.name))
                yield from [str(name.value)] if isinstance(name, ast.Constant) else ()


def _git(folder: Path, *arguments: str, **variables: str) -> str:
    try:
        done = subprocess.run(
            ["git", *arguments], cwd=folder, env=os.environ | variables, capture_output=True
        )
    except OSError as error:
        raise UsageError(f"cannot run git: {error.strerror}") from None
    if done.returncode:
        raise UsageError(f"git {arguments[0]} failed: {os.fsdecode(done.stderr).strip()}")
    return os.fsdecode(done.stdout)
