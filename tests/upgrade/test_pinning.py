"""Which workflow types the workers outside tests leave on the old version."""

import pytest

from tenantkit.upgrade.source.pinning import staying_behind
from tests.upgrade.copies import copies, line_at

PROJECT = """
from temporalio.common import VersioningBehavior
@workflow.defn(versioning_behavior=VersioningBehavior.PINNED)
class Order: ...
@workflow.defn
class Ledger: ...
== main.py
from temporalio.common import VersioningBehavior, WorkerDeploymentVersion
from flows import Ledger, Order
-BUILD = 'b1'
+BUILD = 'b2'
async def main():
    version = WorkerDeploymentVersion('shop', build_id=BUILD)
    config = worker.WorkerDeploymentConfig(version, True)
    worker.Worker(client, workflows=[Order, Ledger], deployment_config=config)
"""
EDITS = {
    "a new build id": ("", "", {"Order"}),
    "pinned by default": ("True", "True, VersioningBehavior.PINNED", {"Order", "Ledger"}),
    "the same build id": ("b2", "b1", set()),
    "a computed build id": ("'b2'", "os.environ['BUILD']", set()),
    "a parameter of the constant's name": ("main()", "main(BUILD)", set()),
    "versioning is off": ("True", "False", set()),
    "another worker has none": ("async", "worker.Worker(client, workflows=[Order])\nasync", set()),
    "only a test's worker": ("main.py", "test_main.py", set()),
}


@pytest.mark.parametrize(("was", "now", "staying"), EDITS.values(), ids=EDITS)
def test_a_type_stays_behind_only_if_every_worker_says_so(tmp_path, was, now, staying):
    old, new = copies(tmp_path, PROJECT.replace(was, now))

    assert {name for name, doubt in staying_behind(old, new).items() if not doubt} == staying


def test_a_computed_build_id_leaves_a_doubt_at_its_worker(tmp_path):
    old, new = copies(tmp_path, PROJECT.replace("=BUILD", "=os.environ['BUILD']"))

    ((name, doubt),) = staying_behind(old, new).items()

    assert (name, line_at(new, doubt)[:14]) == ("Order", "worker.Worker(")
