"""`upgrade-check` on edits of the loan platform, with the explorer supplying the branches."""

import fcntl
import json
import shutil
import subprocess
import sys

import pytest

from tests.replay.command import ROOT, environment, results_of
from tests.upgrade.repository import Repository

pytestmark = pytest.mark.slow

LOAN, MODELS, STEPS = "workflows/loan.py", "workflows/models.py", "workflows/steps.py"
SCREENING = '        state.stage = "screening"\n'
ESCALATED = '                state.stage = "escalated"\n'
EXPLORER = """
import tenantkit
from tests.loan.adapter import LoanPlatform

class TestBranches(tenantkit.ExplorerSuite):
    adapter = LoanPlatform()
    max_combinations = 0

    def rules_out(self, path):
        return len(path) > 1 or path[0].kind == "failure" and path[0].step != "issue_decision"
"""
BREAKING = {
    "a new timer": (
        "nondeterminism",
        LOAN,
        SCREENING,
        f"{SCREENING}        await asyncio.sleep(5)\n",
    ),
    "a step on the escalation branch": (
        "nondeterminism",
        LOAN,
        ESCALATED,
        f'{ESCALATED}                await steps.try_to("close_review", ticket)\n',
    ),
    "a compensation removed": (
        "nondeterminism",
        LOAN,
        '            await steps.clean_up("release_funds", funds)\n',
        "",
    ),
    "a patch removed too early": (
        "nondeterminism",
        LOAN,
        ' and workflow.patched("verify-employment")',
        "",
    ),
    "a step on another region's queue": (
        "queue-drift",
        LOAN,
        "model_queue(self._terms.region)",
        'model_queue("us")',
    ),
    "a required field in the input": (
        "workflow-error",
        MODELS,
        "    region: str\n",
        "    region: str\n    currency: str\n",
    ),
    "a required field in a result": (
        "workflow-error",
        MODELS,
        "    monthly_premium: int\n",
        "    monthly_premium: int\n    insurer: str\n",
    ),
    "a required field in an update": (
        "dropped-update",
        MODELS,
        "    reviewer_id: str\n",
        "    reviewer_id: str\n    signature: str\n",
    ),
    "an update renamed": (
        "dropped-update",
        LOAN,
        "    @workflow.update\n",
        '    @workflow.update(name="review")\n',
    ),
    "a parameter more for a pending step": (
        "pending-step",
        "activities/lending.py",
        "notify(self, notification: Notification)",
        "notify(self, notification: Notification, channel: str)",
    ),
    "the workflow renamed": (
        "unregistered-type",
        LOAN,
        "@workflow.defn\n",
        '@workflow.defn(name="Loan")\n',
    ),
}
SAFE = {
    "a new timer behind a patch": (
        LOAN,
        SCREENING,
        f'{SCREENING}        if workflow.patched("pause"):\n            await asyncio.sleep(5)\n',
    ),
    "a step after the last wait": (
        LOAN,
        "        return state.result\n",
        "        await asyncio.sleep(5)\n        return state.result\n",
    ),
    "an optional field": (
        MODELS,
        '    note: str = ""\n',
        '    note: str = ""\n    tag: str = ""\n',
    ),
    "a longer timeout": ("workflows/retries.py", "seconds=30", "seconds=45"),
    "a new query": (
        LOAN,
        "    @workflow.signal\n",
        "    @workflow.query\n    def ping(self) -> None: ...\n\n    @workflow.signal\n",
    ),
    "an activity's body": ("activities/local_services.py", "bool(applicant.employer)", "True"),
}
WHOLE_RUNS = ("a step on another region's queue", "the workflow renamed")
"""These go through the command. The other edits only need its gate."""


@pytest.fixture(scope="module")
def recorded(tmp_path_factory, worker_id):
    """The unchanged platform and the command's result on it, once for all of xdist's workers."""
    own = tmp_path_factory.getbasetemp()
    folder = (own if worker_id == "master" else own.parent) / "recorded-loans"
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "result.json").exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            (folder / "result.json").write_text(json.dumps(whole_run(committed_loans(folder))))
    return folder


@pytest.fixture
def loans(recorded, tmp_path):
    """A copy to edit, at the commit that was recorded."""
    repository = Repository(tmp_path)
    shutil.rmtree(repository.root)
    shutil.copytree(recorded / "project", repository.root)
    repository.cache = recorded / "cache"
    return repository


def committed_loans(folder):
    repository = Repository(folder)
    for name in ("workflows", "activities"):
        shutil.copytree(ROOT / name, repository.root / name)
    (repository.root / "tests/loan").mkdir(parents=True)
    for file in (
        "tests/__init__.py",
        "tests/loan/__init__.py",
        "tests/loan/adapter.py",
        ".gitignore",
    ):
        shutil.copy(ROOT / file, repository.root / file)
    (repository.root / "tests/test_branches.py").write_text(EXPLORER)
    repository.commit()
    return repository


def whole_run(loans):
    done = loans.upgrade_check("--format", "json")
    assert done.stdout, done.stderr
    findings = [finding for result in results_of(done) for finding in result["findings"]]
    return done.returncode, sorted({f["code"] for f in findings if f["severity"] != "warning"})


def gate(loans, wanted=""):
    [recording] = loans.cache.glob("*/recordings/*")
    done = subprocess.run(
        [sys.executable, ROOT / "tests/upgrade/gate.py", recording, wanted],
        cwd=loans.root,
        env=environment(PYTHONPATH=str(loans.root)),
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_no_edit_passes_the_command(recorded):
    assert json.loads((recorded / "result.json").read_text()) == [0, []]


@pytest.mark.parametrize("name", WHOLE_RUNS)
def test_a_breaking_edit_fails_the_command(loans, name):
    code, *edit = BREAKING[name]
    loans.edit(*edit)
    status, codes = whole_run(loans)

    assert (status, f"replay/{code}" in codes) == (1, True), codes


@pytest.mark.parametrize("name", [name for name in BREAKING if name not in WHOLE_RUNS])
def test_a_breaking_edit_fails_the_gate(loans, name):
    code, *edit = BREAKING[name]
    loans.edit(*edit)

    assert f"replay/{code}" in gate(loans, f"replay/{code}")


def test_safe_edits_pass_the_gate(loans):
    for edit in SAFE.values():
        loans.edit(*edit)

    assert gate(loans) == []
