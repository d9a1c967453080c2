"""What `upgrade-check` says that its histories cover."""

from tenantkit.upgrade.covered import format_types
from tenantkit.upgrade.recording import Recorded, Recording


def test_the_history_of_a_mock_does_not_cover_the_type_that_it_stands_for(tmp_path):
    types = {"1.json": "Order", "2.json": "Refund"}
    Recorded("test_order", types=types, own_types=["Refund"]).save(tmp_path)

    text = format_types(Recording(tmp_path), {"Order", "Refund"})

    assert text.splitlines() == [
        "workflow types covered: Order",
        "workflow types not covered: Refund",
    ]
