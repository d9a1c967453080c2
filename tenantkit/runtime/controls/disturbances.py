"""Controls that change what a scenario's cases meet."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from datetime import timedelta
from typing import Any

from temporalio.api.common.v1 import Payload

from tenantkit.model.fault import Fault
from tenantkit.model.trace import Call
from tenantkit.runtime.harness import Harness
from tenantkit.runtime.workers.stubs import Stub


def prepare_for_suite(kit: Harness, options: Mapping[str, Any]) -> None:
    """Before it is entered: each case gets these options, and holds give way to timeouts."""
    kit._case_options, kit._is_for_suite = options, True


def pad_canaries(kit: Harness, padding: str) -> None:
    """Add this to the canary of each case that is started from now on."""
    kit._scenario.padding = padding
    kit._scenario.context.hops.meddled_with.add(None)


def share_data(kit: Harness, keys: Mapping[str, str]) -> None:
    """Give the case of each key the generated data of another key's."""
    kit._scenario.data_keys = dict(keys)


def forge_headers(kit: Harness, forge: Callable[[str | None, str], Mapping[str, Payload]]) -> None:
    """`forge` gives a signal's or update's headers, from its run's tenant and its name."""
    kit._scenario.context.hops.forge = forge
    kit._scenario.context.hops.meddled_with.add(None)


def take_endpoints_down(kit: Harness, is_down: Callable[[Call, str], bool]) -> None:
    """Refuse an attempt's request to a URL wherever this says so."""
    kit._scenario.network.is_down = is_down
    kit._scenario.context.hops.meddled_with.add(None)


def disarm_faults(kit: Harness) -> None:
    """Let none of the faults injected so far fire any more, except suggestions."""
    kit._scenario.context.faults.disarm()
    kit._scenario.context.order_faults.disarm()


def end_crashes_with_faults(kit: Harness, never_crashing: Collection[Fault] = ()) -> None:
    """Promise that workers which start once the other faults have fired are never stopped."""
    faults = kit._scenario.context.faults
    faults.are_the_only_crashes, faults.never_crashing = True, never_crashing


def lengthen_timeouts(hold: Stub, length: timedelta) -> Stub:
    """Add this to the timeouts of the steps that the stub holds."""
    hold._rule.extra_time = length
    return hold


def stretch_attempts(kit: Harness, step: str, length: timedelta) -> None:
    """Add this to a step's timeouts, so that one attempt that hangs stands for very many."""
    narrow_stub(lengthen_timeouts(kit.stub(step).holds(), length), lambda *args: False)


def narrow_stub(stub: Stub, when: Callable[..., object]) -> None:
    """From now on, the stub takes only the calls whose arguments pass this test."""
    stub._rule.when = when
