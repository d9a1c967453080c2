"""Running the real command."""

import json
import os
import subprocess
import sys
from pathlib import Path

from click.testing import CliRunner

from tenantkit.cli import main

ROOT = Path(__file__).parents[2]


def environment(**variables):
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("GITHUB_", "TEMPORAL_"))}
    return kept | {"PYTHONPATH": str(ROOT)} | variables


def command_line(*arguments):
    return [sys.executable, "-m", "tenantkit", *map(str, arguments)]


def run(*arguments, cwd=ROOT, stdin=None, **variables):
    """In a process of its own, as users run it."""
    return subprocess.run(
        command_line(*arguments),
        cwd=cwd,
        env=environment(**variables),
        input=stdin,
        capture_output=True,
        text=True,
        timeout=120,
    )


def invoke(*arguments, stdin=None, **variables):
    """In this process, which is much quicker."""
    path = list(sys.path)
    try:
        env = {"GITHUB_ACTIONS": None} | variables
        return CliRunner().invoke(
            main, list(map(str, arguments)), stdin, env, catch_exceptions=False
        )
    finally:
        sys.path[:] = path


def results_of(outcome):
    document = json.loads(outcome.stdout)
    assert document["schema"] == 1
    return document["results"]
