"""Copies of a git repository, at a revision or as it stands, in which its tests can run."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.machinery import PathFinder
from pathlib import Path

from tenantkit.model.errors import UsageError
from tenantkit.model.files import write_file
from tenantkit.upgrade.copies import Copies
from tenantkit.upgrade.pytest_process import Tests

# Git sets these for its hooks, and they would aim any git command at the user's repository.
_GIT_LOCATIONS = frozenset(
    f"GIT_{name}"
    for name in (
        "DIR",
        "COMMON_DIR",
        "WORK_TREE",
        "IMPLICIT_WORK_TREE",
        "INDEX_FILE",
        "PREFIX",
        "OBJECT_DIRECTORY",
        "ALTERNATE_OBJECT_DIRECTORIES",
        "QUARANTINE_PATH",
    )
)


@dataclass(frozen=True)
class Checkout:
    """The user's repository. Nothing here writes to it."""

    root: Path
    prefix: Path
    """The current folder, below the root."""
    git_dir: Path
    _copies: list[Path] = field(default_factory=list)

    @staticmethod
    def here() -> Checkout:
        """The one that holds the current folder."""
        folder = Path.cwd().resolve()
        # In a hook GIT_DIR comes alone, and git would then take any current folder for the root.
        given = {n: os.environ[n] for n in ("GIT_DIR", "GIT_WORK_TREE") if n in os.environ}
        located = given if len(given) == 2 else {}
        root, git_dir = (
            Path(_git(folder, "rev-parse", option, **located).removesuffix("\n")).resolve()
            for option in ("--show-toplevel", "--absolute-git-dir")
        )
        if not folder.is_relative_to(root):
            raise UsageError(f"the current folder is outside git's working tree, {root}")
        return Checkout(root, folder.relative_to(root), git_dir)

    def git(self, *arguments: str, **variables: str) -> str:
        """The output of a git command that reads the repository."""
        located = {"GIT_DIR": str(self.git_dir), "GIT_WORK_TREE": str(self.root)}
        return _git(self.root, *arguments, **located, **variables)

    def from_root(self, location: str) -> str:
        """Tests name a `file:line` from their own folder, but the diff and CI from the root."""
        rooted = (self.prefix / location).as_posix()
        return rooted if (self.root / re.sub(r":\d+$", "", rooted)).is_file() else location

    def commit(self, revision: str) -> str:
        """The id of the commit that a revision names."""
        try:
            name = f"{revision}^{{commit}}"
            return self.git("rev-parse", "--verify", "--end-of-options", name).strip()
        except UsageError:
            raise UsageError(
                f"git cannot find the commit {revision!r}. CI checkouts are shallow, so fetch it "
                "first"
            ) from None

    def copy_commit(self, commit: str, into: Path) -> Path:
        """Copy a commit via a temporary index, since `git archive` omits export-ignored files."""
        into.mkdir()
        own_index = {"GIT_INDEX_FILE": f"{into}.index"}
        self.git("read-tree", commit, **own_index)
        self.git("checkout-index", "--all", f"--prefix={into}/", **own_index)
        return self._adopt(into, commit)

    def copy_working_tree(self, into: Path) -> Path:
        """With uncommitted changes and new files, and without what git ignores."""
        listed = self.git("ls-files", "-z", "--cached", "--others", "--exclude-standard")
        names = [Path(name) for name in dict.fromkeys(listed.split("\0")) if name]
        environments = {name.parent for name in names if name.name == "pyvenv.cfg"}
        for name in names:
            source = self.root / name
            is_wanted = ".tenantkit" not in name.parts and environments.isdisjoint(name.parents)
            if is_wanted and (source.is_file() or source.is_symlink()):
                (into / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(source, into / name, follow_symlinks=False)
        return self._adopt(into, self.git("rev-parse", "--revs-only", "HEAD").strip())

    def tests_in(
        self, copy: Path, arguments: Sequence[str], command: Sequence[str], hash_seed: int
    ) -> Tests:
        """A copy's tests. They are told of the other copies that have been made by now."""
        folder = copy / self.prefix
        if not folder.is_dir():
            raise UsageError(f"the --base revision has no folder {self.prefix}")
        copies = Copies(self.root, copy, tuple(one for one in self._copies if one != copy))
        environment = {
            **_environment(),
            **copies.as_environment(),
            "PYTHONPATH": os.pathsep.join(_import_path(copies, folder)),
            "PYTHONHASHSEED": str(hash_seed),
        }
        if options := environment.get("PYTEST_ADDOPTS"):
            environment["PYTEST_ADDOPTS"] = _moved(options, copies)
        return Tests(
            folder, [_moved(one, copies) for one in arguments], command, environment, copies
        )

    def _adopt(self, copy: Path, head: str) -> Path:
        """Make it a repository that borrows our objects and tags, for the tests' git commands."""
        copy.mkdir(exist_ok=True)
        hashes = self.git("rev-parse", "--show-object-format").strip()
        _git(
            copy, "init", "--template=", f"--object-format={hashes}", GIT_DEFAULT_REF_FORMAT="files"
        )
        shared = self.root / self.git("rev-parse", "--git-common-dir").removesuffix("\n")
        write_file(copy / ".git/objects/info/alternates", os.fsencode(shared / "objects"))
        tags = self.git("for-each-ref", "--format=%(objectname) %(refname)", "refs/tags")
        write_file(copy / ".git/packed-refs", os.fsencode(tags))
        if (shared / "shallow").exists():
            shutil.copy(shared / "shallow", copy / ".git")
        if head:
            write_file(copy / ".git/HEAD", f"{head}\n")
            _git(copy, "read-tree", head)
        self._copies.append(copy)
        return copy


def _environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in _GIT_LOCATIONS}


def _moved(text: str, copies: Copies) -> str:
    """With each path into the repository turned into one into the copy."""
    paths = re.compile(rf"""{re.escape(str(copies.root))}[^\s:'"]*""")
    return paths.sub(lambda path: str(copies.moved(Path(path[0]))), text)


def _import_path(copies: Copies, folder: Path) -> list[str]:
    """PYTHONPATH, for what is imported before our plugin acts, and for the tests' subprocesses."""
    given = [entry for entry in os.getenv("PYTHONPATH", "").split(os.pathsep) if entry]
    entries = [Path(entry).resolve() for entry in sys.path]
    libraries = [str(entry) for entry in entries if not copies.covers(entry)]
    ours = [*(copies.moved(entry) for entry in entries if copies.covers(entry)), folder / "src"]
    # PYTHONPATH comes before the libraries, so a folder that would hide one is left to the plugin.
    harmless = (
        str(one)
        for one in ours
        if one.is_dir() and not any(_hides(child, libraries) for child in one.iterdir())
    )
    moved = (str(copies.moved(Path(entry).resolve())) for entry in given)
    return list(dict.fromkeys([*moved, *harmless]))


def _hides(path: Path, libraries: Sequence[str]) -> bool:
    is_module = path.suffix == ".py" or (path / "__init__.py").exists()
    return is_module and PathFinder.find_spec(path.stem, libraries) is not None


def _git(folder: Path, *arguments: str, **variables: str) -> str:
    try:
        done = subprocess.run(
            ["git", *arguments], cwd=folder, env=_environment() | variables, capture_output=True
        )
    except OSError as error:
        raise UsageError(f"cannot run git: {error.strerror}") from None
    if done.returncode:
        raise UsageError(f"git {arguments[0]} failed: {os.fsdecode(done.stderr).strip()}")
    return os.fsdecode(done.stdout)
