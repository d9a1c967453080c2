"""The explorer neither invents endless work nor mistakes a run's own keys for new choices."""

from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel, Field
from temporalio import activity, workflow

from tenantkit import ExplorerSuite
from tenantkit.contracts.variations import variations
from tests.suites.shop import Shop, codes, step


@dataclass
class Batch:
    pages: int
    sizes: list[int]
    version: Literal[7000]


class Quota(BaseModel):
    used: int
    limit: int = Field(ge=1000)


def invented(hint):
    return [value for seed in "abcdef" for _, value in variations(None, hint | None, seed)]


def test_invented_counts_are_small_and_lists_short():
    assert {0, 1, 2} >= set(invented(int)) != set()
    for batch in invented(Batch):
        assert max(batch.pages, len(batch.sizes), *batch.sizes) <= 2
        assert batch.version == 7000


def test_but_not_smaller_than_their_type_allows():
    assert {(quota.used <= 2, quota.limit >= 1000) for quota in invented(Quota)} == {(True, True)}


@activity.defn
async def tidy() -> dict[str, bool]:
    return {f"scratch/{activity.info().workflow_run_id}": True}


@workflow.defn
class Tidies:
    @workflow.run
    async def run(self, order: dict) -> None:
        tidied = await step(tidy)
        await workflow.wait_condition(lambda: all(tidied.values()))


def test_a_flag_under_a_key_of_the_runs_own_is_one_choice_and_is_really_changed():
    settings = {"max_paths": 4, "keep_going": True}
    found = codes(ExplorerSuite, Shop(Tidies, tidy), "every_branch", **settings)
    assert found == {"explorer/never-ends"}
