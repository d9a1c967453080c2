"""Each step alone, with no workflow around it."""

import logging
import sqlite3
from dataclasses import replace
from unittest.mock import patch

import pytest
from temporalio.exceptions import ApplicationError
from temporalio.testing import ActivityEnvironment

from activities.directory import TenantDirectory, TenantSettings
from activities.lending import LendingActivities
from activities.screening import ScreeningActivities
from activities.services import Services
from workflows.models import Applicant, ComplianceRequest, Decision, LoanApplication

pytestmark = pytest.mark.asyncio

APPROVAL = Decision("acme", "loan-7", "approved", "passed compliance")


def application(tenant_id="acme", amount=10_000, **changes):
    applicant = Applicant("Ada Byron", "123-45-6789", 80_000, "Engines Ltd")
    return LoanApplication(tenant_id, "loan-7", replace(applicant, **changes), amount)


def compliance_request(tenant_id="acme", amount=10_000, score=700, employed=True):
    return ComplianceRequest(tenant_id, application(tenant_id, amount), score, employed)


async def run(step, argument):
    return await ActivityEnvironment().run(step, argument)


async def assert_refused(step, argument, message):
    with pytest.raises(ApplicationError, match=message) as refusal:
        await run(step, argument)
    assert refusal.value.non_retryable


async def fail_once(service, method, step, argument, error=ConnectionError):
    """The error must come out as it is: Temporal retries all but a non-retryable failure."""
    with patch.object(service, method, side_effect=error("down")), pytest.raises(error):
        await run(step, argument)


@pytest.fixture
def directory():
    regions = {"acme": "eu", "globex": "us", "tharsis": "mars"}
    return TenantDirectory(TenantSettings(name, region) for name, region in regions.items())


@pytest.fixture
def services(tmp_path):
    services = Services.local(tmp_path / "loans.db")
    yield services
    services.store.close()


@pytest.fixture
def screening(directory, services):
    return ScreeningActivities(directory, services)


@pytest.fixture
def lending(directory, services):
    return LendingActivities(directory, services.store)


@pytest.mark.parametrize(("tax_id", "verified"), [("123-45-6789", True), ("000-00-1234", False)])
async def test_verify_identity_success(screening, tax_id, verified):
    identity = await run(screening.verify_identity, application(tax_id=tax_id))
    assert identity.verified is verified


@pytest.mark.parametrize(
    ("invalid", "message"),
    [
        (application(name=" "), "name is empty"),
        (replace(application(), application_id="tenancy/limits"), "application_id must be"),
        (application("nobody"), "unknown tenant"),
        (application("tharsis"), "does not run in region 'mars'"),
    ],
    ids=["name", "id", "tenant", "region"],
)
async def test_verify_identity_invalid_input(screening, invalid, message):
    await assert_refused(screening.verify_identity, invalid, message)


async def test_verify_identity_transient_failure(screening, services):
    await fail_once(services.bureau, "verify_identity", screening.verify_identity, application())
    assert (await run(screening.verify_identity, application())).verified


async def test_verify_identity_logs_the_tenant_and_not_the_applicant(screening, caplog):
    with caplog.at_level(logging.INFO, logger="loans"):
        await run(screening.verify_identity, application())
    assert caplog.messages == ["tenant_id=acme application_id=loan-7 event=verify_identity"]


async def test_pull_credit_success(screening):
    report = await run(screening.pull_credit, application())
    assert (report.score, report.applicant_name) == (710, "Ada Byron")
    assert report.employment_consistent


async def test_pull_credit_caches_for_each_tenant_apart(screening, services):
    await run(screening.pull_credit, application())
    await run(screening.pull_credit, application())
    report = await run(screening.pull_credit, application("globex", name="Grace Hopper"))

    assert report.applicant_name == "Grace Hopper"
    assert services.bureau.calls == {"acme": 2, "globex": 1}
    assert services.bureau.lookups == {"acme": 1, "globex": 1}


async def test_pull_credit_invalid_input(screening, services):
    await assert_refused(screening.pull_credit, application(tax_id=""), "tax_id is empty")
    assert not services.bureau.calls


async def test_pull_credit_transient_failure(screening, services):
    await fail_once(services.bureau, "credit_report", screening.pull_credit, application())
    assert (await run(screening.pull_credit, application())).score == 710


@pytest.mark.parametrize(
    ("changes", "flag"),
    [
        ({}, "pass"),
        ({"amount": 80_001}, "review"),
        ({"employed": False}, "review"),
        ({"amount": 400_001}, "fail"),
        ({"score": 579}, "fail"),
    ],
)
async def test_compliance_check_success(screening, changes, flag):
    compliance = await run(screening.compliance_check, compliance_request(**changes))
    assert compliance.flag == flag
    assert bool(compliance.reason) == (flag != "pass")


@pytest.mark.parametrize(("tenant_id", "region"), [("acme", "eu"), ("globex", "us")])
async def test_compliance_check_asks_the_tenants_region(screening, tenant_id, region):
    compliance = await run(screening.compliance_check, compliance_request(tenant_id))
    assert compliance.endpoint == f"local://models-{region}"


async def test_compliance_check_invalid_input(screening):
    await assert_refused(screening.compliance_check, compliance_request(amount=0), "amount")
    mismatched = replace(compliance_request(), tenant_id="globex")
    await assert_refused(screening.compliance_check, mismatched, "does not match")


async def test_compliance_check_transient_failure(screening, services):
    await fail_once(services.models, "assess", screening.compliance_check, compliance_request())
    assert (await run(screening.compliance_check, compliance_request())).flag == "pass"


async def test_issue_decision_success_writes_one_row_however_often_it_runs(lending, services):
    await run(lending.issue_decision, APPROVAL)
    await run(lending.issue_decision, APPROVAL)

    [row] = services.store.records("acme")
    assert (row.key, row.detail["outcome"]) == ("acme/loan-7/decision", "approved")


async def test_issue_decision_invalid_input(lending, services):
    await assert_refused(lending.issue_decision, replace(APPROVAL, reason=""), "reason is empty")
    assert services.store.records("acme") == []


async def test_issue_decision_transient_failure(lending, services):
    store = services.store
    await fail_once(
        store, "record_decision", lending.issue_decision, APPROVAL, sqlite3.OperationalError
    )
    await run(lending.issue_decision, APPROVAL)
    assert len(store.records("acme", "decision")) == 1
