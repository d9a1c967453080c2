"""No output replaces a history or a policy, and no command reads its own output."""

import subprocess

import pytest

from tenantkit import UsageError
from tenantkit.histories.outputs import check_replaceable
from tests.histories.shapes import SHAPES
from tests.replay.command import command_line, environment, invoke, results_of

POLICY = 'tenant = ["input:0.tenant"]\n[tenants.acme]\n'
COMMANDS = [
    ("show", "--junit"),
    ("audit", "--junit"),
    ("audit", "--report"),
    ("replay", "--junit"),
    ("replay", "--report"),
]


@pytest.fixture
def project(tmp_path, order, monkeypatch):
    """A folder with a policy and two histories. Gives each command's first arguments."""
    (tmp_path / "h").mkdir()
    for name in ("a.json", "b.json"):
        (tmp_path / "h" / name).write_bytes(SHAPES["ours"](order))
    (tmp_path / "policy.toml").write_text(POLICY)
    (tmp_path / "pyproject.toml").write_text("[tool.tenantkit]\n")
    monkeypatch.chdir(tmp_path)
    return {
        "show": ["show"],
        "audit": ["audit", "--policy", "policy.toml"],
        "replay": ["replay", "--jobs", "1", "--workflows", "tests.replay.flows"],
    }


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("victim", ["h/a.json", "policy.toml", "pyproject.toml"])
@pytest.mark.parametrize(("command", "option"), COMMANDS)
def test_an_output_replaces_no_input(project, tmp_path, command, option, victim):
    before = contents(tmp_path)

    outcome = invoke(*project[command], "--junit", "new.xml", option, victim, "h/b.json")

    assert (outcome.exit_code, contents(tmp_path)) == (2, before)
    assert f"refusing to write over {victim}" in outcome.stderr


@pytest.mark.parametrize("shape", SHAPES)
def test_a_history_is_kept_in_every_form_and_when_cut_short(tmp_path, order, shape):
    file = tmp_path / "report.html"
    file.write_bytes(SHAPES[shape](order)[:300])

    with pytest.raises(UsageError, match="looks like a history"):
        check_replaceable(file)


def test_the_policy_is_kept_even_if_it_is_not_valid(project, tmp_path):
    (tmp_path / "policy.toml").write_text("tenant = [")

    outcome = invoke(*project["audit"], "--junit", "./policy.toml", "h")

    assert (outcome.exit_code, (tmp_path / "policy.toml").read_text()) == (2, "tenant = [")


@pytest.mark.parametrize("given", ["h", "h/a.json h/b.json h/output"])
@pytest.mark.parametrize(("command", "option"), COMMANDS[:3])
def test_an_output_among_the_histories_is_replaced_and_never_read(
    project, tmp_path, command, option, given
):
    (tmp_path / "h" / "output").write_text("<html>some other tool's report</html>")

    writing = invoke(*project[command], option, "h/output", "--format", "json", *given.split())
    later = invoke(*project[command], "--format", "json", *given.split())

    for outcome in (writing, later):
        assert [result["source"] for result in results_of(outcome)] == ["h/a.json", "h/b.json"]
        assert "skipped h/output" in outcome.stderr


def test_outputs_alone_are_no_pass(project):
    invoke("show", "h", "--junit", "junit.xml")

    assert invoke("show", "junit.xml").exit_code == 2


def test_redirected_output_is_not_read(project, tmp_path):
    with (tmp_path / "h" / "results.json").open("w") as results:
        command = command_line("show", "h", "--format", "json")
        done = subprocess.run(command, stdout=results, env=environment(), timeout=120)

    assert done.returncode == 0


@pytest.mark.parametrize("option", ["--tenantkit-report", "--tenantkit-save-graph"])
def test_pytests_outputs_replace_no_history(pytester, order, option):
    history = pytester.path / "a.json"
    history.write_bytes(SHAPES["ours"](order))

    result = pytester.runpytest_subprocess(f"{option}=a.json", timeout=240)

    assert (result.ret, history.read_bytes()) == (
        pytest.ExitCode.USAGE_ERROR,
        SHAPES["ours"](order),
    )
