"""How long an activity may take, and how often it is tried."""

from datetime import timedelta

from temporalio.common import RetryPolicy

STEP_TIMEOUT = timedelta(seconds=30)
STEP_RETRIES = RetryPolicy(initial_interval=timedelta(seconds=1), maximum_attempts=5)
# Giving up on a clean-up leaves money or a permit held, so it is tried for longer.
CLEANUP_RETRIES = RetryPolicy(initial_interval=timedelta(seconds=1), maximum_attempts=10)
