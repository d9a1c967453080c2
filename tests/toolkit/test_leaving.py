"""Leaving the harness's block neither hangs nor passes on nothing."""

import asyncio

import pytest

from tenantkit import Inconclusive, Stuck
from tests.platforms.shipping.adapter import Shipping


async def test_a_replay_of_nothing_is_no_pass(tenant_harness):
    with pytest.raises(Inconclusive, match="replay/nothing-to-replay"):
        async with tenant_harness(Shipping(), checks=["replay"]):
            pass


async def test_a_clean_up_that_never_ends_has_a_deadline(tenant_harness):
    class Lingering(Shipping):
        async def world(self, folder):
            with super().world(folder):
                yield
                await asyncio.Event().wait()

    with pytest.raises(Stuck, match="the clean-up in world"):
        async with tenant_harness(Lingering(), timeout=5):
            pass
