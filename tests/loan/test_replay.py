"""Runs that earlier code recorded must still replay. Add more with `--tenantkit-record`."""

from pathlib import Path

import tenantkit
from activities.worker import WORKFLOWS


class TestRecordedHistories(tenantkit.ReplaySuite):
    histories = Path(__file__).with_name("histories")
    workflows = WORKFLOWS
