"""From `MODULE:NAME` texts and settings to the SDK replayer's keyword arguments."""

from __future__ import annotations

import asyncio
import dataclasses
import pkgutil
from collections.abc import Iterable, Mapping
from types import ModuleType
from typing import Any

from temporalio.worker import WorkflowRunner
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner

from tenantkit.config.imports import import_named, load_converter, load_object
from tenantkit.model.errors import UsageError
from tenantkit.replay.rules import AcceptedDrift, ReplayRules
from tenantkit.sdk.private import is_workflow_class

_WORKER_KEYS = (
    "workflows",
    "data-converter",
    "interceptors",
    "plugins",
    "workflow-runner",
    "passthrough-modules",
    "worker-options",
)
_RULE_KEYS = (
    "fail-on-drift",
    "ignore-headers",
    "namespace",
    "timeout",
    "worker-version",
    "workflow-id",
    "show-values",
)


def worker_from(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The part of `[tool.tenantkit]` that describes the worker."""
    return {key.replace("-", "_"): settings[key] for key in _WORKER_KEYS if key in settings}


def rules_from(settings: Mapping[str, Any]) -> ReplayRules:
    """The part of `[tool.tenantkit]` that says how to judge."""
    return ReplayRules(
        accept=[AcceptedDrift(**entry) for entry in settings.get("accept-drift", ())],
        **{key.replace("-", "_"): settings[key] for key in _RULE_KEYS if key in settings},
    )


def load_worker(worker: Mapping[str, Any]) -> dict[str, Any]:
    """The same arguments, with each `MODULE:NAME` imported."""
    if build := worker.get("workers"):
        return {"workers": asyncio.run(build())}
    given = {key: value for key, value in worker.items() if value is not None}
    if more := given.pop("worker_options", None):
        given = {**load_object(more, Mapping, "a dict of Replayer arguments"), **given}
    workflows = given.get("workflows", ())
    given["workflows"] = _workflows([workflows] if isinstance(workflows, str) else workflows)
    if "data_converter" in given:
        given["data_converter"] = load_converter(given["data_converter"])
    if "workflow_runner" in given:
        runner = given["workflow_runner"]
        given["workflow_runner"] = load_object(runner, WorkflowRunner, "a WorkflowRunner")
    for key, method in (
        ("interceptors", "workflow_interceptor_class"),
        ("plugins", "run_replayer"),
    ):
        given[key] = [one for item in given.get(key, ()) for one in _having(method, item, key)]
    if modules := given.pop("passthrough_modules", None):
        runner = given.get("workflow_runner", SandboxedWorkflowRunner())
        if isinstance(runner, SandboxedWorkflowRunner):
            restrictions = runner.restrictions.with_passthrough_modules(*modules)
            given["workflow_runner"] = dataclasses.replace(runner, restrictions=restrictions)
    if not given["workflows"] and not given["plugins"]:
        raise UsageError(
            "no workflows to replay against: give --workflows MODULE or --workers MODULE:NAME, or "
            "set one under [tool.tenantkit] in pyproject.toml"
        )
    return given


def _having(method: str, item: object, what: str) -> list[Any]:
    if not isinstance(item, str):
        return [item]
    loaded = import_named(item, call=True)
    found = list(loaded) if isinstance(loaded, list | tuple) else [loaded]
    if not all(hasattr(one, method) for one in found):
        raise UsageError(f"{item} is not one of a worker's {what}, nor a list of them")
    return found


def _workflows(items: Iterable[object]) -> list[Any]:
    found: list[Any] = []
    for item in items:
        loaded = import_named(item) if isinstance(item, str) else item
        if isinstance(loaded, ModuleType):
            classes = [
                member
                for module in _with_submodules(loaded)
                for member in list(vars(module).values())
                if is_workflow_class(member)
            ]
        else:
            classes = list(loaded) if isinstance(loaded, list | tuple) else [loaded]
        if not classes or not all(map(is_workflow_class, classes)):
            raise UsageError(f"{item} has no class marked with @workflow.defn")
        found += classes
    return list(dict.fromkeys(found))


def _with_submodules(module: ModuleType) -> Iterable[ModuleType]:
    yield module
    for inner in pkgutil.iter_modules(getattr(module, "__path__", ())):
        if inner.name != "__main__":
            yield from _with_submodules(import_named(f"{module.__name__}.{inner.name}"))
