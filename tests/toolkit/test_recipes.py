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
