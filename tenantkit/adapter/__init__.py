"""What a platform tells the harness and the suites about itself."""

from tenantkit.adapter.base import Adapter, provides
from tenantkit.adapter.cases import Case, Decision, Size
from tenantkit.adapter.policy import as_step, policy_of
from tenantkit.model.policy import StepRef

__all__ = ["Adapter", "Case", "Decision", "Size", "StepRef", "as_step", "policy_of", "provides"]
