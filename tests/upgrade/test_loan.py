"""`upgrade-check` on edits of the loan platform, with the explorer supplying the branches."""

import shutil

import pytest

from tests.replay.command import ROOT, results_of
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
    "nothing": (LOAN, SCREENING, SCREENING),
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


@pytest.fixture(scope="module")
def loans(tmp_path_factory):
    repository = Repository(tmp_path_factory.mktemp("loans"))
    for folder in ("workflows", "activities"):
        shutil.copytree(ROOT / folder, repository.root / folder)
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


def check(loans, *edit):
    loans.git("checkout", "--", ".")
    loans.edit(*edit)
    done = loans.upgrade_check("--format", "json")
    assert done.stdout, done.stderr
    findings = [finding for result in results_of(done) for finding in result["findings"]]
    return done.returncode, {f["code"] for f in findings if f["severity"] != "warning"}


@pytest.mark.parametrize("name", BREAKING)
def test_a_breaking_edit_fails(loans, name):
    code, *edit = BREAKING[name]
    status, codes = check(loans, *edit)

    assert (status, f"replay/{code}" in codes) == (1, True), codes


@pytest.mark.parametrize("name", SAFE)
def test_a_safe_edit_passes(loans, name):
    assert check(loans, *SAFE[name]) == (0, set())
