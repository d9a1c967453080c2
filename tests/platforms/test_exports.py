"""The suites catch each bug planted in the export service's stores, and pass it as it is."""

import pytest
import redis

import tenantkit
from tests.platforms.bugs import ONE_AFTER_ANOTHER, ORDINARY
from tests.platforms.planting import variant

pytestmark = pytest.mark.slow

COLLISION = {"isolation/id-collision"}
CASES = {
    "correct, for isolation": (ONE_AFTER_ANOTHER, {}, set()),
    "correct, for residency": (ORDINARY, {}, set()),
    # With equal keys the second tenant finds the file there, and writes nothing.
    "one file, which only different keys show": (
        ONE_AFTER_ANOTHER,
        {"{job.tenant}.txt": "report.txt", "{job.tenant}-{job.key}": "{job.key}"},
        COLLISION,
    ),
    "one key, which only equal keys show": (
        ONE_AFTER_ANOTHER,
        {"size:{job.tenant}": ""},
        COLLISION,
    ),
    "one lock": (ONE_AFTER_ANOTHER, {"lock:{job.tenant}": "lock"}, COLLISION),
    "one object": (ONE_AFTER_ANOTHER, {"{job.tenant}/latest": "latest"}, COLLISION),
    "traces go to the default region": (
        ORDINARY,
        {"post(local_endpoint(region)": 'post(local_endpoint("us")'},
        {"residency/destination"},
    ),
}


@pytest.fixture(scope="module")
def objects(s3):
    s3.create_bucket(Bucket="exports")
    return s3


@pytest.mark.parametrize(("rule", "edits", "codes"), CASES.values(), ids=CASES)
def test_findings(rule, edits, codes, objects, redis_url, tmp_path, monkeypatch):
    adapter, (name, _, test) = variant("exports", edits, tmp_path, monkeypatch), rule.partition(".")
    with redis.from_url(redis_url) as adapter.cache:
        adapter.objects = objects
        verdicts, _ = type("Suite", (getattr(tenantkit, name),), {"adapter": adapter})().examine(
            test
        )

    findings = [finding for verdict in verdicts for finding in verdict.findings]
    assert {(f.code, f.severity) for f in findings} == {(code, "violation") for code in codes}
