"""If one of these fails, the SDK has moved: adapt tenantkit/histories/sdk_private.py."""

import importlib
import inspect

from temporalio import workflow

from tenantkit.histories import sdk_private
from tenantkit.replay.steps import _KIND_OF_COMMAND, _WITHDRAWS
from tests.replay import flows


def test_the_instance_still_adds_commands_and_runs_code_where_we_look():
    instance = importlib.import_module("temporalio.worker._workflow_instance")._WorkflowInstanceImpl
    assert callable(workflow._Runtime.current), "watch_commands cannot find the instance"
    assert hasattr(instance, "_add_command"), "watch_commands has nothing to wrap"
    assert inspect.getsource(instance).count(".commands.add(") == 1, "some commands bypass the hook"
    assert hasattr(instance, sdk_private.LOOP_FUNCTION), "the search for a user's line has no end"


def test_workflow_classes_are_still_told_from_others():
    class Unmarked(flows.Child):
        pass

    found = [sdk_private.is_workflow_class(c) for c in (flows.Child, Unmarked, flows.score)]
    assert found == [True, False, False], "--workflows MODULE would find the wrong classes"


def test_the_workers_loggers_still_have_these_names():
    for name in sdk_private.WORKER_LOGGERS:
        assert importlib.import_module(name).logger.name == name, "replay would log payloads"


def test_commands_and_activations_still_have_the_fields_that_we_read():
    known = sdk_private.Command.DESCRIPTOR.fields_by_name
    assert [name for name in (*_KIND_OF_COMMAND, *_WITHDRAWS) if name not in known] == []
    assert "history_length" in sdk_private.Activation.DESCRIPTOR.fields_by_name
