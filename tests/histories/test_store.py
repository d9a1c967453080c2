from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from temporalio.client import WorkflowHistory

from tenantkit.histories import read_histories, record_history
from tenantkit.model.errors import UsageError
from tests.replay.recording import recorded


def test_a_saved_history_keeps_its_ids_and_loads_in_the_sdk(order, tmp_path):
    file = record_history(order, tmp_path / "new")
    [saved] = read_histories(file)
    assert (saved.workflow_id, saved.run_id) == (order.workflow_id, order.run_id)
    assert saved.namespace == "default"
    assert saved.events[1:] == order.events[1:]
    assert list(WorkflowHistory.from_json("any", file.read_text()).events) == saved.events


def test_one_history_is_kept_for_each_path_and_never_replaced(tmp_path):
    histories = recorded("time-skipping")
    first = record_history(histories["order"], tmp_path)
    before = first.read_bytes()
    assert record_history(histories["encrypted-order"], tmp_path) is None
    assert record_history(histories["unstarted"], tmp_path) is None
    assert record_history(histories["order-last"], tmp_path) not in (None, first)
    assert (first.read_bytes(), len(list(tmp_path.iterdir()))) == (before, 2)


def test_of_many_writers_at_once_exactly_one_wins(order, tmp_path):
    runs = [replace(order, workflow_id=str(number)) for number in range(8)]
    with ThreadPoolExecutor(8) as pool:
        files = list(pool.map(lambda history: record_history(history, tmp_path), runs))
    [winner] = [number for number, file in enumerate(files) if file]
    assert list(tmp_path.iterdir()) == [files[winner]]
    assert next(read_histories(tmp_path)).workflow_id == str(winner)


def test_a_folder_that_cannot_be_written_is_named(order, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(UsageError, match=r"cannot write .*file"):
        record_history(order, tmp_path / "file")
