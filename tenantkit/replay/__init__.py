"""Replaying histories against today's code."""

from tenantkit.histories.audit import audit_histories
from tenantkit.replay.gate import ReplayGate
from tenantkit.replay.pool import replay_histories
from tenantkit.replay.rules import AcceptedDrift, ReplayRules

__all__ = ["AcceptedDrift", "ReplayGate", "ReplayRules", "audit_histories", "replay_histories"]
