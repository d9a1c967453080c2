"""Which of an activity's errors make watch mode give up on its retries early."""

from unittest import mock

import pytest
from temporalio.api.failure.v1 import Failure
from temporalio.converter import default

from tenantkit.runtime.watching.waits import is_slip


def looks_up():
    return {}["postcode"]


def refuses():
    raise KeyError("not yet")


@pytest.mark.parametrize(
    ("work", "expected"),
    [(looks_up, True), (refuses, False), (mock.Mock(side_effect=TypeError), False)],
)
async def test_only_an_error_that_nobody_raised_is_a_slip(work, expected):
    with pytest.raises((KeyError, TypeError)) as caught:
        work()
    await default().encode_failure(caught.value, failure := Failure())

    assert is_slip(await default().decode_failure(failure), failure) == expected
