"""The control that runs a recording again under a disturbance, and gives all that it showed."""

from __future__ import annotations

from typing import Any

from tenantkit.runtime.disturbing.disturbance import Disturbance
from tenantkit.runtime.disturbing.judge import Outcome, run_disturbed
from tenantkit.runtime.harness import Harness
from tenantkit.runtime.rerun.recording import Recording


async def disturb_recording(
    kit: Harness, recording: Recording, disturbance: Disturbance, **options: Any
) -> Outcome:
    """As `kit.disturb` does, but raising nothing."""
    return await run_disturbed(kit._scenario, recording, disturbance, **options)
