"""Writing the harness test that repeats a finding."""

from __future__ import annotations

import dataclasses
import inspect
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from types import ModuleType
from typing import Any

from temporalio.common import HeaderCodecBehavior
from temporalio.converter import DataConverter
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner, SandboxRestrictions

from tenantkit.model.verdict import Finding
from tenantkit.plugin.disturb.subjects import Subject
from tenantkit.runtime.disturbing.definitions import Definitions
from tenantkit.runtime.disturbing.disturbance import Disturbance
from tenantkit.sdk.sandbox import restrictions_as_code
from tenantkit.sdk.source_lines import is_projects

_LITERALS = (bool, int, float, str, type(None))


def pasted_test(
    subject: Subject,
    finding: Finding,
    disturbance: Disturbance,
    *,
    folder: str,
    answers: Mapping[str, Any],
    patched: Iterable[tuple[Any, str]],
) -> str:
    """It fails until the cause is mended. `patched` are the owners and names that the test set."""
    code = _Code()
    options = {"workflows": code.of(list(subject.workflows))}
    converter, namespace = (subject.client_options[k] for k in ("data_converter", "namespace"))
    client = {"namespace": repr(namespace)} if namespace != "default" else {}
    if converter != DataConverter.default:
        client["data_converter"] = code.of(converter)
    if (headers := subject.client_options["header_codec_behavior"]) != HeaderCodecBehavior.NO_CODEC:
        client["header_codec_behavior"] = f"{code.of(HeaderCodecBehavior)}.{headers.name}"
    worker = {"task_queue": repr(subject.worker_options["task_queue"])}
    if runner := _runner(code, subject.worker_options["workflow_runner"]):
        worker["workflow_runner"] = runner
    if failures := subject.worker_options["workflow_failure_exception_types"]:
        worker["workflow_failure_exception_types"] = code.of(list(failures))
    if subject.interceptors:
        worker["interceptors"] = code.of(list(subject.interceptors))
    for name, table in {"client_options": client, "worker_options": worker}.items():
        if table:
            options[name] = "{" + ", ".join(f"{key!r}: {text}" for key, text in table.items()) + "}"
    arguments = [repr(folder), repr(disturbance.kind)]
    given = {
        "at": disturbance.at,
        "message": disturbance.message or None,
        "answers": dict(answers) or None if disturbance.kind == "suggest-continue" else None,
    }
    arguments += [f"{name}={value!r}" for name, value in given.items() if value is not None]
    known = Definitions(subject.workflows, subject.activities)
    for definition in known.loaded(finding.step or "", workflow=False):
        code.imports.setdefault(f"import {definition.__module__}")
    patches = [
        f"monkeypatch.setattr({f'{owner.__name__}.{name}'!r}, {vars(owner)[name]!r})"
        for owner, name in dict.fromkeys(p for p in patched if isinstance(p[0], ModuleType))
        if is_projects(getattr(owner, "__file__", None) or "<")
        if name in vars(owner) and isinstance(vars(owner)[name], _LITERALS)
    ]
    sentence = disturbance.sentence(subject.recording)
    title = re.sub(r"\W+", "_", f"{subject.recording.root.workflow_type} when {sentence}").lower()
    body = [
        *code.imports,
        *patches,
        "async with tenant_harness(",
        *(f"    {name}={text}," for name, text in options.items()),
        ") as kit:",
        f"    await kit.disturb({', '.join(arguments)})",
    ]
    head = f"async def test_{title}(tenant_harness{', monkeypatch' * bool(patches)}):"
    return "\n".join([head, *(f"    {line}" for line in body)])


def _runner(code: _Code, runner: Any) -> str:
    if type(runner) is not SandboxedWorkflowRunner:
        return code.of(runner)
    restrictions = restrictions_as_code(runner.restrictions)
    if restrictions == "default":
        return ""
    return f"{code.of(SandboxedWorkflowRunner)}({code.of(SandboxRestrictions)}.{restrictions})"


class _Code:
    """Expressions for the worker's parts, and the imports that they need."""

    def __init__(self) -> None:
        self.imports: dict[str, None] = {}

    def of(self, value: Any) -> str:
        if isinstance(value, list):
            return f"[{', '.join(map(self.of, value))}]"
        if isinstance(value, type):
            top, dot, rest = value.__qualname__.partition(".")
            if value.__module__ == "builtins" or "<" in rest:
                return value.__name__
            return self._imported(value.__module__, top) + dot + rest
        for module, name in _names_of(value):
            return self._imported(module, name)
        if isinstance(value, DataConverter):
            fields = (one.name for one in dataclasses.fields(value) if one.init)
            own = (n for n in fields if getattr(value, n) != getattr(DataConverter.default, n))
            arguments = ", ".join(f"{name}={self.of(getattr(value, name))}" for name in own)
            return f"{self.of(DataConverter)}({arguments})"
        try:
            inspect.signature(type(value)).bind()
        except (TypeError, ValueError):
            # Its arguments may be keys, which are not to be printed.
            return f"{self.of(type(value))}(...)"
        return f"{self.of(type(value))}()"

    def _imported(self, module: str, name: str) -> str:
        if module.startswith("temporalio."):
            module = module.partition("._")[0]
        self.imports.setdefault(f"from {module} import {name}")
        return name


def _names_of(value: Any) -> Sequence[tuple[str, str]]:
    """The modules that have it under a public name, those of libraries first."""
    found = [
        (is_projects(str(space.get("__file__") or "<")), module, name)
        for module, space in ((n, getattr(m, "__dict__", {})) for n, m in list(sys.modules.items()))
        if module != "__main__" and not module.endswith("conftest")
        for name, other in list(space.items())
        if other is value and name.isidentifier() and not name.startswith("_")
    ]
    return [(module, name) for _, module, name in sorted(found)]
