"""A cached recording is used only if recording again would give the same."""

import itertools
import shutil

import pytest

from tenantkit.upgrade.cache import recorded
from tests.upgrade.projects import PLUGIN, committed, revisions, write

pytestmark = pytest.mark.usefixtures("lean_pytest")

TESTS = """
import os, library

def test_it():
    os.getenv("SHOP_FLAG"), os.getenv("SHOP_TOKEN")
    if os.getenv("SHOP_SETTINGS"):
        dict(os.environ)
"""


class Project:
    def __init__(self, folder, monkeypatch):
        self.folder, self._numbers = folder, itertools.count()
        write(folder, {"site/library.py": "A = 1", "outside/pytest.ini": "[pytest]"})
        monkeypatch.chdir(committed(folder, {"test_it.py": TESTS}).root)
        monkeypatch.setenv("PYTHONPATH", str(folder / "site"), prepend=":")
        monkeypatch.setenv("TENANTKIT_CACHE", str(folder / "cache"))
        monkeypatch.setenv("SHOP_TOKEN", "hunter2")

    def is_cold(self, *, runs=False, keep=True, key="commit"):
        """Whether it had to record. Unless `runs`, it only pretends to, which is quick."""
        scratch = self.folder / f"scratch-{next(self._numbers)}"
        tests, _ = revisions(scratch, f"-c{self.folder}/outside/pytest.ini", "--rootdir=.", ".")

        def record(into):
            write(into, {"test/history.json": "{}"})
            return runs and tests.run(PLUGIN)[0] == 0 and keep

        found = recorded(tests, [key], record, scratch / "spare")
        assert (found / "test/history.json").read_text() == "{}"
        return found == scratch / "spare"


@pytest.fixture
def project(tmp_path, monkeypatch):
    return Project(tmp_path, monkeypatch)


def test_what_changes_the_tests_makes_it_cold_and_nothing_else_does(project, monkeypatch):
    def with_variable(name):
        with monkeypatch.context() as patch:
            patch.setenv(name, "-q")
            return project.is_cold()

    def with_file(name):
        file = project.folder / name
        old = file.read_text() if file.exists() else None
        file.write_text("# changed")
        is_cold = project.is_cold()
        file.unlink() if old is None else file.write_text(old)
        return is_cold

    assert project.is_cold(runs=True)

    assert not project.is_cold()
    assert project.is_cold(key="another commit")
    assert list(filter(with_variable, ["GITHUB_RUN_ID", "JOB_NUMBER"])) == []
    assert all(map(with_variable, ["PYTEST_ADDOPTS", "SHOP_FLAG", "SHOP_TOKEN", "TZ"]))
    assert all(map(with_file, ["site/library.py", "site/new-1.dist-info", "outside/pytest.ini"]))
    assert not with_file("project/new.py")
    kept = [file for file in (project.folder / "cache").rglob("*") if file.is_file()]
    assert [file for file in kept if b"hunter2" in file.read_bytes()] == []


def test_tests_that_read_the_whole_environment_depend_on_all_but_the_job(project, monkeypatch):
    monkeypatch.setenv("SHOP_SETTINGS", "1")
    monkeypatch.setenv("GITHUB_RUN_ID", "1")
    project.is_cold(runs=True)

    monkeypatch.setenv("GITHUB_RUN_ID", "2")
    assert not project.is_cold()
    monkeypatch.setenv("ANY_NEW_SETTING", "1")
    assert project.is_cold()


def test_a_damaged_entry_is_recorded_again(project):
    project.is_cold(runs=True)
    [entry] = project.folder.glob("cache/*/recordings/*")
    intact = shutil.copytree(entry, project.folder / "intact")

    for name, text in [
        ("test/history.json", "{"),
        ("test/history.json", None),
        ("test/extra.json", "{}"),
        ("manifest", "[]"),
        ("manifest", None),
    ]:
        (entry / name).unlink() if text is None else (entry / name).write_text(text)
        assert project.is_cold(), (name, text)
        shutil.copytree(intact, entry)
        assert not project.is_cold()


def test_a_recording_that_may_not_be_kept_is_not(project):
    assert project.is_cold(runs=True, keep=False)
    assert project.is_cold()
