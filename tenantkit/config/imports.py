"""Importing what the user names as `MODULE` or `MODULE:NAME`."""

from __future__ import annotations

import dataclasses
import importlib
import inspect
from functools import reduce
from typing import Any

from temporalio.converter import DataConverter, PayloadCodec

from tenantkit.model.errors import UsageError


def import_named(spec: str, *, call: bool = False) -> Any:
    """The module or its attribute. With `call`, a class or function gives what it returns."""
    module, _, name = spec.partition(":")
    if module.endswith(".py"):
        module = module.removesuffix(".py").removeprefix("./").replace("/", ".").replace("\\", ".")
    try:
        found = reduce(getattr, name.split(".") if name else (), importlib.import_module(module))
        return found() if call and (inspect.isclass(found) or inspect.isroutine(found)) else found
    except (Exception, SystemExit) as error:
        missing = isinstance(error, ModuleNotFoundError) and module.startswith(error.name or "?")
        hint = "; modules import from the current folder" if missing else ""
        raise UsageError(f"cannot load {spec}: {type(error).__name__}: {error}{hint}") from None


def load_object(given: object, expected: Any, description: str) -> Any:
    """An object of the expected type, imported first if it is given by name."""
    found = import_named(given, call=True) if isinstance(given, str) else given
    if not isinstance(found, expected):
        raise UsageError(f"{given} is a {type(found).__name__}, not {description}")
    return found


def load_converter(given: object) -> DataConverter:
    """A data converter. A bare codec gets the default converter around it."""
    found = load_object(given, DataConverter | PayloadCodec, "a DataConverter or a PayloadCodec")
    if isinstance(found, DataConverter):
        return found
    return dataclasses.replace(DataConverter.default, payload_codec=found)
