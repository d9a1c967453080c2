import ast
import subprocess
import sys

import pytest

from tenantkit.draft.code import CONFIRM, TODO, comment, literal, text_of
from tests.draft.projects import DESK, MAIL, PRESS, PRIVATE, SHOP
from tests.replay.command import invoke

AWKWARD = ["it's", 'say "hi"', "{x}", "a\\", "one\ntwo", "'\"", "\x1b[2J", "\\'", "\ud800"]


def run(folder, *arguments):
    command = [sys.executable, "-m", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)


def write(folder, project):
    (folder / "pytest.ini").write_text("[pytest]\nasyncio_mode = auto\n")
    for name, text in project.items():
        (folder / f"{name}.py").write_text(text)


def drafted(folder, project):
    write(folder, project)
    done = run(folder, "tenantkit", "init", "--adapter-from-tests")
    assert (done.returncode, done.stdout) == (0, "test_tenancy.py\n"), done.stderr
    text = (folder / "test_tenancy.py").read_text()
    assert 0 < text.count(CONFIRM) <= 5
    assert TODO not in text
    assert [value for value in PRIVATE if value in text] == []
    return text


@pytest.mark.slow
def test_a_draft_runs_as_it_stands_and_finds_the_insert_that_a_retry_doubles(tmp_path):
    text = drafted(tmp_path, SHOP)

    done = run(tmp_path, "pytest", "test_tenancy.py", "-rA", "-k", "Isolation or lost")

    assert 'tenant_of = ["header:org-id", "input:0.org_id", "column:owner"]' in text
    assert 'tenantkit.Destination("sqlite:///*")' in text
    assert "PASSED test_tenancy.py::TestIsolation" in done.stdout
    assert "FAILED test_tenancy.py::TestIsolation" not in done.stdout
    assert "FAILED test_tenancy.py::TestRecovery" in done.stdout
    assert "recovery/doubled-effect" in done.stdout


@pytest.mark.slow
def test_what_the_test_mocked_is_stubbed_and_its_host_stays_blocked(tmp_path):
    text = drafted(tmp_path, MAIL)

    done = run(tmp_path, "pytest", "test_tenancy.py", "-k", "Isolation or lost")

    assert '# tenantkit.Destination("https://mail.invalid")' in text
    assert "SandboxRestrictions.default.with_passthrough_modules('respx')" in text
    assert done.returncode == 0, done.stdout


def test_mocks_and_patches_are_made_again_and_a_dict_outlives_a_crash(tmp_path):
    drafted(tmp_path, PRESS)

    done = run(tmp_path, "pytest", "test_tenancy.py", "-k", "crash_before or after_another")

    assert (done.returncode, "2 passed" in done.stdout) == (0, True), done.stdout


def test_a_patch_that_cannot_be_made_again_gives_a_stub_or_a_gap_and_never_the_real_code(tmp_path):
    patches = 'lambda: 2); monkeypatch.setattr(press, "spare", lambda: 3, raising=False'
    test = PRESS["test_press"].replace("MagicMock(return_value=2)", patches)
    write(tmp_path, PRESS | {"test_press": test})

    run(tmp_path, "tenantkit", "init", "--adapter-from-tests")

    text = (tmp_path / "test_tenancy.py").read_text()
    assert (text.count("kit.stub("), 'kit.stub("size"' in text) == (1, True)
    assert f"{TODO}fill in what the test puts in place of spare." in text
    assert "setattr" not in text


def test_a_temporary_folder_a_querys_answer_and_a_distant_fixture_are_kept(tmp_path):
    for folder in ("tests/flows", "tests/unit"):
        (tmp_path / folder).mkdir(parents=True)
    write(tmp_path, DESK)
    assert run(tmp_path, "tenantkit", "init", "--adapter-from-tests").returncode == 0

    done = run(tmp_path, "pytest", "-k", "after_another")

    assert (done.returncode, "1 passed" in done.stdout) == (0, True), done.stdout


def test_tests_that_start_no_workflow_give_no_draft(tmp_path):
    write(tmp_path, {"test_sums": "def test_sum():\n    assert 1 + 1 == 2\n"})

    done = run(tmp_path, "tenantkit", "init", "--adapter-from-tests")

    assert done.returncode == 2
    assert "no passing test started a workflow" in done.stderr
    assert not (tmp_path / "test_tenancy.py").exists()


@pytest.mark.parametrize(
    "options", ["--keep-values", "--workflow=Order", "--adapter-from-tests --policy-from-tests"]
)
def test_options_that_do_not_go_together_are_refused(options, tmp_path):
    done = invoke("init", str(tmp_path), *options.split())

    assert done.exit_code == 2
    assert "--adapter-from-tests" in done.stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("text", AWKWARD, ids=ascii)
def test_a_users_text_stays_text(text):
    assert ast.literal_eval(literal(text).text) == text
    assert eval(text_of(text, literal(1)).text) == f"{text}1"
    assert ast.parse(comment(text)).body == []
