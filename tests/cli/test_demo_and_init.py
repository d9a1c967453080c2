import subprocess
import sys

import pytest

from tests.loan.bugs import BUGS


def run(folder, *arguments):
    command = [sys.executable, "-m", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)


def test_the_demo_prints_each_verdict_with_its_evidence(tmp_path):
    (tmp_path / "workflows").mkdir()
    (tmp_path / "workflows/__init__.py").write_text("raise SystemExit('the user has their own')")

    done = run(tmp_path, "tenantkit", "demo", "--report", "demo.html")

    assert done.returncode == 0, done.stderr
    lines = [line.split(maxsplit=2) for line in done.stdout.splitlines()]
    assert [check for _, check, _ in lines] == [
        "isolation",
        "residency",
        "budget",
        "review",
        "replay",
    ]
    assert all(status == "held" and examined[0] != "0" for status, _, examined in lines)
    assert "48 hours pass: acme/case-1 is escalated" in done.stderr
    assert "initech" in (tmp_path / "demo.html").read_text()


def test_the_bugs_are_listed_by_name(tmp_path):
    listed = run(tmp_path, "tenantkit", "demo", "--list-bugs").stdout.splitlines()

    assert [line.split()[0] for line in listed] == list(BUGS)
    assert len(listed) >= 8


def test_an_unknown_bug_is_bad_usage(tmp_path):
    done = run(tmp_path, "tenantkit", "demo", "--bug", "gremlin")

    assert (done.returncode, done.stdout) == (2, "")
    assert "shared-cache" in done.stderr


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.slow] * (n != "shared-cache")) for n in BUGS]
)
def test_the_demo_shows_the_finding_for(name, tmp_path):
    done = run(tmp_path, "tenantkit", "demo", "--bug", name)

    assert done.returncode == 1, done.stdout + done.stderr
    assert f"\n{BUGS[name].code}  " in f"\n{done.stdout}"
    assert done.stdout.index("  likely  ") < done.stdout.index("\nviolated ")
    assert "Warning" not in done.stderr


@pytest.mark.slow
def test_init_writes_tests_that_pass_with_plain_pytest(tmp_path):
    assert run(tmp_path, "tenantkit", "init").returncode == 0

    done = run(tmp_path, "pytest", "-q")

    assert done.returncode == 0, done.stdout
    assert " passed" in done.stdout


def test_init_overwrites_and_shadows_nothing(tmp_path):
    theirs = [
        tmp_path / "tests/tenant_tests/adapter.py",
        tmp_path / "src/tenant_tests_2/__init__.py",
    ]
    for path in theirs:
        path.parent.mkdir(parents=True)
        path.write_text("mine")

    done = run(tmp_path.parent, "tenantkit", "init", tmp_path.name)

    assert done.returncode == 0
    assert [path.read_text() for path in theirs] == ["mine", "mine"]
    assert (tmp_path / "tests/tenant_tests_3/test_tenancy.py").exists()
