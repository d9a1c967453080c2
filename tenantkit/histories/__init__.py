"""Reading, decoding, storing and fetching workflow histories."""

from tenantkit.config.policy_file import read_policy
from tenantkit.histories.fetch import Fetched, fetch_histories
from tenantkit.histories.history import History
from tenantkit.histories.problem import Unreadable
from tenantkit.histories.reader import read_histories
from tenantkit.histories.result import HistoryResult
from tenantkit.histories.store import record_history

__all__ = [
    "Fetched",
    "History",
    "HistoryResult",
    "Unreadable",
    "fetch_histories",
    "read_histories",
    "read_policy",
    "record_history",
]
