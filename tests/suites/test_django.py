"""The suites on a Django app that keeps its tenant in a context variable, under pytest-django."""

import shutil
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow


@pytest.fixture
def project(pytester):
    shutil.copytree(Path(__file__).with_name("django_project"), pytester.path, dirs_exist_ok=True)
    return pytester


def test_the_suites_pass_and_leave_no_connection_open(project):
    result = project.runpytest_subprocess("-k", "Isolation or crash_after_each", timeout=300)

    result.assert_outcomes(passed=7)


def test_a_query_that_forgets_the_tenant_is_found(project):
    flows = project.path / "notes/flows.py"
    right, wrong = "\n    return Note.objects.get(", "\n    return Note.everyones.get("
    flows.write_text(flows.read_text().replace(right, wrong))

    result = project.runpytest_subprocess("-k", "requests_across", timeout=300)

    result.stdout.fnmatch_lines(["*isolation/foreign-data*"])
