"""Each copy's tests import that copy's code, and cannot reach the user's repository."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from tenantkit.model.errors import UsageError
from tenantkit.upgrade.revisions import Checkout
from tests.upgrade.projects import PLUGIN, committed, revisions, write

pytestmark = pytest.mark.usefixtures("lean_pytest")

FINDER = """
import importlib.util, sys

class Finder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if name in {0}:
            return importlib.util.spec_from_file_location(name, {0}[name])

sys.meta_path.append(Finder)
"""
IMPORTS = """
import importlib

def test_it():
    print("\\nsaw", *(importlib.import_module(name).WHO for name in {}))
"""


def metadata(name, file, **more):
    files = {"METADATA": f"Name: {name}\nVersion: 1\n", "RECORD": f"{file},,\n", **more}
    return {f"{name}-1.dist-info/{part}": text for part, text in files.items()}


def with_site(folder):
    """A command whose interpreter has one more site-packages, of which ours knows nothing."""
    program = f"import site, pytest; site.addsitedir({str(folder)!r}); exit(pytest.main())"
    return [sys.executable, "-c", program]


def seen(tests):
    status, output = tests.run(PLUGIN, "-s")
    assert status == 0, output
    return next(line.split()[1:] for line in output.splitlines() if line.startswith("saw"))


def test_own_code_comes_from_the_copy_and_a_library_from_where_it_is(tmp_path, monkeypatch):
    own = {
        "by_pth": "packages/a/by_pth/__init__.py",
        "by_finder": "packages/b/by_finder/__init__.py",
        "renamed": "packages/c/lib/__init__.py",
        "copied.steps": "libs/copied/steps.py",
        "stale": "packages/d/stale.py",
        "acme.ours": "libs/acme/ours/__init__.py",
    }
    theirs = {"vendored": "libs/vendored/__init__.py", "acme.theirs": "README.md"}
    old = dict.fromkeys([*own.values(), *theirs.values()], "WHO = 'old'")
    repository = committed(tmp_path, old | {"test_it.py": IMPORTS.format([*own, *theirs])})
    root, site = repository.root, tmp_path / "site-packages"
    write(root, dict.fromkeys(old, "WHO = 'new'"))
    for name in ("copied", "acme"):
        shutil.copytree(root / "libs" / name, site / name)
    found = {name: str(root / own[name]) for name in ("by_finder", "renamed")}
    built = {"direct_url.json": json.dumps({"url": (root / "packages").as_uri()})}
    write(
        site,
        {
            "own.pth": f"{root / 'packages/a'}\nimport finder\n",
            "finder.py": FINDER.format(found),
            "stale.py": "WHO = 'older'",
            "vendored/__init__.py": "WHO = 'library'",
            "acme/theirs.py": "WHO = 'library'",
            **metadata("stale", "stale.py", **built),
            **metadata("renamed", "finder.py", **built, **{"top_level.txt": "renamed"}),
            **metadata("vendored", "vendored/__init__.py"),
        },
    )
    monkeypatch.chdir(root)

    before, after = revisions(tmp_path / "scratch", command=with_site(site))

    assert seen(before) == ["old"] * len(own) + ["library"] * 2
    assert seen(after) == ["new"] * len(own) + ["library"] * 2


def test_a_namesake_of_unknown_origin_is_refused_once_ours_has_changed(tmp_path, monkeypatch):
    files = {"libs/money.py": "WHO = 'old'", "test_it.py": IMPORTS.format(["money"])}
    root = committed(tmp_path, files).root
    write(tmp_path, {"site/money.py": "WHO = 'unknown'"})
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=":")
    monkeypatch.chdir(root)
    assert seen(revisions(tmp_path / "same")[1]) == ["unknown"]

    write(root, {"libs/money.py": "WHO = 'new'"})

    with pytest.raises(UsageError, match=r"site/money\.py instead of that revision's copy"):
        seen(revisions(tmp_path / "changed")[1])


def test_a_folder_in_src_does_not_hide_a_library(tmp_path, monkeypatch):
    test = "import click, shop\ndef test_it(): print('\\nsaw', click.echo.__name__, shop.WHO)"
    files = {"src/click/__init__.py": "1 / 0", "src/shop.py": "WHO = 'ours'", "test_it.py": test}
    monkeypatch.chdir(committed(tmp_path, files).root)

    assert seen(revisions(tmp_path / "scratch")[0]) == ["echo", "ours"]


IN_A_HOOK = """
import os, subprocess

def git(*words):
    identity = "-c", "user.name=a", "-c", "user.email=a@example.com"
    return subprocess.check_output(["git", *identity, *words], text=True).strip()

def test_it():
    print("\\nsaw", os.environ["GITHUB_ACTIONS"], git("describe", "--tags"))
    git("rm", "-r", "--cached", ".")
    git("commit", "--no-gpg-sign", "-m", "by a test")
"""


def test_from_a_hook_in_a_folder_of_a_linked_worktree(tmp_path, monkeypatch):
    repository = committed(tmp_path, {"service/test_it.py": IN_A_HOOK})
    linked, git_dir = tmp_path / "linked", repository.root / ".git"
    repository.git("tag", "v1")
    repository.git("worktree", "add", str(linked))
    monkeypatch.chdir(linked / "service")
    monkeypatch.setenv("GIT_DIR", str(git_dir / "worktrees/linked"))
    monkeypatch.setenv("GIT_INDEX_FILE", str(git_dir / "worktrees/linked/index"))
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    before = {file: file.read_bytes() for file in git_dir.rglob("*") if file.is_file()}

    _, tests = revisions(tmp_path / "scratch", str(linked / "service/test_it.py"))

    assert Checkout.here().root == linked
    assert seen(tests) == ["true", "v1"]
    assert {file: file.read_bytes() for file in git_dir.rglob("*") if file.is_file()} == before


def test_a_location_in_a_subfolder_is_named_from_the_root(tmp_path):
    (tmp_path / "billing").mkdir()
    (tmp_path / "billing/flows.py").touch()
    checkout = Checkout(tmp_path, Path("billing"), tmp_path / ".git")

    assert checkout.from_root("flows.py:7") == "billing/flows.py:7"
    assert checkout.from_root("library.py:7") == "library.py:7"
