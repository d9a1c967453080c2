"""The CI recipes that users copy."""

import re
import shlex
import subprocess

import pytest

from tenantkit.cli import main
from tests.tools import require_tool


def test_actionlint_accepts_the_github_recipe(pytestconfig):
    command = [require_tool("actionlint", "actionlint from conda-forge"), "ci/github-actions.yml"]

    done = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)

    assert (done.returncode, done.stdout) == (0, "")


@pytest.mark.parametrize("recipe", ["github-actions.yml", "gitlab-ci.yml"])
def test_a_recipe_uses_only_options_that_exist(recipe, pytestconfig):
    text = (pytestconfig.rootpath / "ci" / recipe).read_text()
    commands = [shlex.split(line) for line in re.findall(r"- (?:run: )?tenantkit (.*)", text)]

    assert [name for name, *_ in commands] == ["doctor", "upgrade-check", "fetch", "replay"]
    for name, *arguments in commands:
        main.get_command(None, name).make_context(name, arguments)
    for option in re.findall(r"--tenantkit-[a-z-]+", text):
        pytestconfig.getoption(option)


def test_nothing_tells_users_to_install_the_bare_name(pytestconfig):
    """On PyPI that name is not ours."""
    root = pytestconfig.rootpath
    by_name = re.compile(
        r"""(?<![/\w.])tenantkit\[[\w,{}]+\](?! @ )"""
        r"""|\b(pipx? install|(uv|poetry|pdm) add)( -\S+)* ["']?tenantkit(?![\w./\[-]| @ )"""
    )
    folders = ("docs", "ci", "tenantkit", "benchmarks")
    files = [*root.glob("*.md"), *(file for name in folders for file in (root / name).rglob("*"))]
    found = [
        f"{file.relative_to(root)}: {match[0]}"
        for file in files
        if file.is_file() and file.suffix not in (".pyc", ".png")
        for match in by_name.finditer(file.read_text("utf-8"))
    ]
    assert found == []
