"""If one of these fails, the SDK has moved: adapt tenantkit/sdk/private.py."""

import importlib
import inspect
import re
from pathlib import Path

import pytest
from temporalio import activity, workflow

from tenantkit.replay.steps import _KIND_OF_COMMAND, _WITHDRAWS
from tenantkit.sdk import private
from tenantkit.sdk.definitions import signature_of
from tests.replay import flows


def test_the_instance_still_adds_commands_and_runs_code_where_we_look():
    instance = importlib.import_module("temporalio.worker._workflow_instance")._WorkflowInstanceImpl
    assert callable(workflow._Runtime.current), "watch_commands cannot find the instance"
    assert hasattr(instance, "_add_command"), "watch_commands has nothing to wrap"
    assert inspect.getsource(instance).count(".commands.add(") == 1, "some commands bypass the hook"
    assert hasattr(instance, private.LOOP_FUNCTION), "the search for a user's line has no end"


def test_workflow_classes_are_still_told_from_others():
    class Unmarked(flows.Child):
        pass

    found = [private.is_workflow_class(c) for c in (flows.Child, Unmarked, flows.score)]
    assert found == [True, False, False], "--workflows MODULE would find the wrong classes"


def test_the_workers_loggers_still_have_these_names():
    for name in private.WORKER_LOGGERS:
        assert importlib.import_module(name).logger.name == name, "replay would log payloads"


def test_commands_and_activations_still_have_the_fields_that_we_read():
    known = private.Command.DESCRIPTOR.fields_by_name
    assert [name for name in (*_KIND_OF_COMMAND, *_WITHDRAWS) if name not in known] == []
    assert "history_length" in private.Activation.DESCRIPTOR.fields_by_name


def test_definitions_still_give_names_and_types():
    step, flow = signature_of(flows.score), signature_of(flows.Child)

    assert (step.name, step.is_workflow) == ("score", False), "stubs cannot name an activity"
    assert (flow.name, flow.is_workflow) == ("Child", True), "stubs cannot name a child"
    assert signature_of(flows.Child.run) == flow, "start_workflow cannot take a run method"
    assert step.return_type is not None, "contracts have no type to check"


def test_asynchronous_completion_is_still_recognised():
    with pytest.raises(BaseException) as raised:  # noqa: PT011
        activity.raise_complete_async()

    assert private.is_handoff(raised.value), "a handed-off activity would stop the clock"


def test_no_other_module_uses_a_private_name():
    pattern = re.compile(
        r"temporalio\.bridge|temporalio[\w.]*\._[a-z]|\b(workflow|activity)\._[A-Za-z]"
    )
    package = Path(private.__file__).parents[1]

    users = [path.name for path in package.rglob("*.py") if pattern.search(path.read_text())]

    assert users == ["private.py"]
