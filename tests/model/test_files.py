"""Every file is written whole or not at all, and `.tenantkit/` stays out of git."""

import io
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import tenantkit
from tenantkit.model.files import write_file


class Interrupted(io.BytesIO):
    def read(self, size=-1):
        raise KeyboardInterrupt


@pytest.mark.parametrize("before", [{}, {"out": "old"}])
def test_an_interrupted_write_changes_nothing(tmp_path, before):
    for name, text in before.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(KeyboardInterrupt):
        write_file(tmp_path / "out", "the first half", Interrupted())
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == before


def test_a_link_and_a_mode_are_kept(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    real.write_text("old")
    real.chmod(0o640)
    link.symlink_to("real")
    write_file(link, "né", b"w")
    assert link.is_symlink()
    assert (real.read_bytes(), real.stat().st_mode & 0o777) == ("néw".encode(), 0o640)


def test_a_new_file_has_the_usual_mode(tmp_path):
    (tmp_path / "usual").touch()
    write_file(tmp_path / "new", "")
    assert (tmp_path / "new").stat().st_mode == (tmp_path / "usual").stat().st_mode


def test_a_file_that_may_not_be_overwritten_is_kept(tmp_path):
    write_file(tmp_path / "out", "first", overwrite=False)
    with pytest.raises(FileExistsError):
        write_file(tmp_path / "out", "second", overwrite=False)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["first"]


def test_a_named_pipe_is_written_to(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    write_file(tmp_path / "pipe", "text")
    with open(reader) as stream:
        assert stream.read() == "text"


def test_redirected_standard_output_gets_one_document_among_its_other_lines(tmp_path):
    code = """
from pathlib import Path
from tenantkit.report.results_junit import JunitResults
print("before", flush=True)
JunitResults(Path("/dev/stdout"), "replay").finish()
print("after")
"""
    with (tmp_path / "out").open("w") as out:
        subprocess.run([sys.executable, "-c", code], stdout=out, check=True)
    text = (tmp_path / "out").read_text()
    assert text.startswith("before\n<?xml")
    assert text.endswith("</testsuites>\nafter\n")


def test_only_our_own_folder_is_ignored_by_git(tmp_path):
    (tmp_path / ".tenantkit").mkdir()
    for name in (".tenantkit/cache/a/b", "app/.tenantkit/report.html", "tests/histories/a.json"):
        write_file(tmp_path / name, "")
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    listed = subprocess.check_output(["git", "status", "-suall"], cwd=tmp_path, text=True)
    assert listed == "?? tests/histories/a.json\n"


def test_no_module_writes_a_file_by_itself():
    package = Path(tenantkit.__file__).parent
    writing = re.compile(r"""\.write_(text|bytes)\(|open\((\w+, )?["'][wxa]b?["']""")
    writers = {
        file.relative_to(package).as_posix()
        for file in package.rglob("*.py")
        if writing.search(file.read_text("utf-8"))
    }
    assert writers == {"model/files.py"}
