"""Reading the parts of an adapter off one test's start of a workflow."""

from __future__ import annotations

import contextvars
import inspect
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from temporalio.client import Client, WorkflowHandle, WorkflowUpdateHandle
from temporalio.converter import DataConverter

from tenantkit.draft.calls import Made, Watched, changed_arguments
from tenantkit.draft.code import (
    Code,
    Names,
    bare,
    called,
    fill,
    is_name,
    joined,
    listing,
    literal,
    text_of,
)
from tenantkit.draft.expressions import CLIENT, Expressions, fields_of, for_each_tenant
from tenantkit.draft.fixtures import Fixtures
from tenantkit.draft.policy import as_glob
from tenantkit.draft.set_up import SetUp
from tenantkit.draft.stand_ins import KEY, TENANT, Scope, StandIns
from tenantkit.draft.tenancy import is_remote, tenancy_of
from tenantkit.draft.vocabulary import is_spelt_out, listed_with, vocabulary
from tenantkit.model.history import Run
from tenantkit.model.withholding import texts_in
from tenantkit.runtime.observers.plugin import is_users
from tenantkit.sdk.definitions import step_name
from tenantkit.sdk.private import workflow_definition

# They concern the test's own server, or its own way of calling.
_LEFT_OUT = ("identity", "rpc_metadata", "rpc_timeout", "stack_level", "request_id")
_WRITTEN_APART = ("id", "arg", "args")
_SENT = ("start_signal_args", "memo", "search_attributes")


class Reading:
    """Each method gives one part. `start` goes first, since the others reuse its stand-ins."""

    def __init__(self, test: Watched, begun: Made, run: Run, *, keeps_values: bool) -> None:
        self.names, self.stubbed = Names(), dict[str, Any]()
        self._test, self._begun, self._run = test, begun, run
        self._queue_name = begun.arguments["task_queue"]
        built = [made for made in (*test.earlier, *test.calls) if made.role == "worker"]
        queues = {queue.name for queue in test.trace.queues}
        newest = {made.arguments["task_queue"]: [made] for made in built}
        for made in test.with_role("worker"):
            newest[made.arguments["task_queue"]] += _beside(made, newest)
        self._workers = [made for queue in newest if queue in queues for made in newest[queue]]
        self._functions = list(_functions(self._workers))
        self._parameters = {
            name: [one for one in inspect.signature(function).parameters if one != "self"]
            for name, function in self._functions
        }
        self.tenancy = tenancy = tenancy_of(run, test.trace, self._parameters)
        self.words = vocabulary()
        self._keeps_tenant = keeps_values and tenancy.tenant_id is not None
        values = (v for one in test.trace.runs for event in one.events for v in event.values)
        sent = {text for value in values for text in texts_in(value.data) if len(text) > 2} - queues
        self.hidden = set() if keeps_values else {t.lower() for t in sent if t not in self.words}
        tenant_id = None if tenancy.tenant_id is None else str(tenancy.tenant_id)
        stand_ins = StandIns(self.names, self.words, keeps_values, tenant_id, tenancy.of_any_tenant)
        self._known: dict[str, Code] = {}
        for queue in sorted(queues):
            self._known[queue] = self._queue(queue, tenant_id)
        self.fixtures = Fixtures(test.fixtures, test.fixture_values, self.names)
        calls = [*test.earlier, *test.calls]
        self._code = Expressions(calls, self.fixtures, stand_ins, self._known)
        self._set_up = SetUp(test, begun, self._code, self.fixtures, stand_ins)
        self._set_up.prepare()

    def tenant_ids(self) -> list[str]:
        """The ids that the draft may quote, or made-up ones that the platform's models take."""
        own = str(self.tenancy.tenant_id)
        if self._keeps_tenant or own in self.words:
            return [own, *listed_with(own)]
        prefix = re.sub(r"^([A-Za-z]{1,6}[-_])?.*", r"\1", own, flags=re.DOTALL)
        words = [(f"{start}acme", f"{start}globex") for start in ("", prefix)]
        numbered = tuple(prefix + re.sub(r"\w", digit, own.removeprefix(prefix)) for digit in "12")
        for ids in (*words, ("ACME", "GLOBEX"), numbered) if self.tenancy.is_a_name else ():
            if all(fits(one) for fits in self._code.tenant_checks for one in ids):
                return list(ids)
        return []

    def start(self) -> Code:
        """A statement that returns the case's handle."""
        start = self._own_starter or self._plain_start()
        if turn := self.turn():
            update = self._update("{}.start_update", Code("handle"), turn, [])
            return fill("handle = {}\nreturn {}", start, update)
        return fill("return {}", start)

    @cached_property
    def _own_starter(self) -> Code | None:
        """The platform's own way in, if the test used one, since that makes production's ids."""
        around = (made for made in self._test.calls if self._begun in made.inner and not made.role)
        for made in around if self._client() is CLIENT else ():
            if made.code is self._test.code or any(one.role == "result" for one in made.inner):
                continue
            for template, key, run in _handles_in(made.result, self._test.trace.runs):
                code = self._code.call(made, Scope.CASE)
                if code and code.uses("case") and self._keeps(code, self._queue_name):
                    self._run = run or self._run
                    return fill(template, code, key) if run else bare(code)
        return None

    def _plain_start(self) -> Code:
        begun, is_operation = self._begun, self._begun.role == "operation"
        function = type(begun.first).__init__ if is_operation else Client.start_workflow
        flow = self._code.of(begun.arguments["workflow"], "workflow", Scope.WORLD)
        flow = flow if flow.uses("import") else literal(self._run.workflow_type)
        sent = self._sent(self._run.workflow_type, begun)
        given = [flow, *sent] if len(sent) == 1 else [flow]
        options = [("args", listing("[", sent, "]"))] * (len(sent) > 1)
        options.append(("id", text_of(TENANT, "/", KEY)))
        options += [(k, self._option(k, v)) for k, v in self._options(function, begun).items()]
        if not is_operation:
            return called(fill("await {}.start_workflow", self._client()), *given, named=options)
        operation = self.names.imported("temporalio.client", "WithStartWorkflowOperation")
        more = [("start_workflow_operation", called(operation, *given, named=options))]
        method = "{}.start_update_with_start_workflow"
        return self._update(method, self._client(), self._with_start()[0], more)

    def turn(self) -> Made | None:
        """The update that is a case, if the workflow is one that goes on."""
        updates = (made for made in self._messages() if made.role == "update")
        return None if self.ends or self._begun.role == "operation" else next(updates, None)

    @property
    def ends(self) -> bool:
        """Whether the workflow completed."""
        runs = (run for run in self._test.trace.runs if run.workflow == self._run.workflow)
        return any(run.status == "completed" for run in runs)

    def finish(self) -> list[Code]:
        """The signals and updates that the test sent."""
        if self._begun.role == "operation" or self.turn():
            return []
        return [
            called(f"await run.{made.role}", literal(name), *self._sent(name, made, asks=True))
            for made, name in ((made, self._handler(made)) for made in self._messages())
        ]

    def workers(self) -> list[Code]:
        """Activities that cannot be made again go into `stubbed`."""
        calls = self._test.trace.outside_calls
        remote = {call.step: None for call in calls if call.kind == "http" and is_remote(call)}
        self.stubbed |= {name: None for name in remote if name}
        built = []
        for made in self._workers:
            queue = made.arguments["task_queue"]
            factories = (
                c for c in self._code.made(made.result, Scope.WORLD) if self._keeps(c, queue)
            )
            built.append(next(factories, None) or self._worker(made))
        return [for_each_tenant(one, "*({})") for one in built if one]

    def stubs(self) -> Iterator[Code]:
        """Each gives the last answer that the test's own gave, which ends any polling."""
        for name in self.stubbed:
            calls = (
                c for c in self._test.trace.calls if c.name == name and c.status == "completed"
            )
            result = [None, *(call.result for call in calls)][-1]
            options = [("tenant", Code("tenant")), ("external", Code("True"))]
            stub = called("kit.stub", literal(name), named=options)
            yield called(fill("{}.returns", stub), self._code.of(result, name, Scope.STUB))

    def client_options(self) -> Code | None:
        """What the workers' client has. An interceptor that names one tenant goes into `start`."""
        clients = [made.arguments["client"] for made in self._workers] + [self._starter()]
        converter = clients[0].config()["data_converter"]
        pairs = []
        if converter is not DataConverter.default:
            pairs.append(("data_converter", self._code.of(converter, "converter", Scope.WORLD)))
        for key in ("interceptors", "plugins"):
            parts = {type(one): code for c in clients for one, code in self._extras(c, key)}
            if common := [code for code in parts.values() if not code.uses("tenant")]:
                pairs.append((key, listing("[", common, "]")))
        entries = (fill("{}: {}", literal(key), code) for key, code in pairs)
        return listing("{", entries, "}") if pairs else None

    def search_attributes(self) -> list[Code]:
        """The keys of those that the start sets."""
        given = getattr(self._begun.arguments.get("search_attributes"), "search_attributes", ())
        return [self._code.of(pair.key, "key", Scope.WORLD) for pair in given]

    def as_tenant(self) -> Code | None:
        """If a context variable held the tenant's id as the case started."""
        wanted = self.tenancy.tenant_id
        for variable, value in self._begun.context.items() if wanted is not None else ():
            if isinstance(variable, contextvars.ContextVar) and type(value) in (str, int):
                code = self._code.of(variable, "variable", Scope.WORLD)
                if str(value) == str(wanted) and not code.uses("unknown", "world"):
                    own = self._code.of(value, "tenant_id", Scope.WORLD)
                    text = "token = {0}.set({1})\ntry:\n    yield\nfinally:\n    {0}.reset(token)"
                    return fill(text, code, own)
        return None

    def set_up(self, rest: Code) -> list[Code]:
        """What the test did before the start, and `rest` does not. It may add to `stubs`."""
        steps = [one for made in self._workers for one in made.arguments["activities"]]
        statements = self._set_up.statements(rest, steps)
        self.stubbed |= dict.fromkeys(self._set_up.stubbed)
        return statements

    def _messages(self) -> list[Made]:
        sent = self._test.with_role("signal", "update")
        return [made for made in sent if made.first.id == self._run.workflow_id]

    def _handler(self, made: Made) -> str:
        given = made.arguments[made.role if made.role in ("signal", "query") else "update"]
        return str(next((name for name, one in self._functions if one is given), given))

    def _with_start(self) -> list[Made]:
        sent = self._test.with_role("update-with-start")
        return [m for m in sent if m.arguments["start_workflow_operation"] is self._begun.result]

    def _starter(self) -> Client:
        client: Client = next(iter(self._with_start()), self._begun).first
        return client

    def _client(self) -> Code:
        """With the interceptors that the test made for its one tenant."""
        own = [c for _, c in self._extras(self._starter(), "interceptors") if c.uses("tenant")]
        if not own:
            return CLIENT
        made = self.names.imported("temporalio.client", "Client")
        lines = fill(
            "settings = client.config()\n"
            'settings["interceptors"] = [{}, *settings["interceptors"]]',
            joined(own, ", "),
        )
        return Code(f"{made.text}(**settings)", (*made.needs, *lines.needs)).needing(
            "local", lines.text
        )

    def _extras(self, client: Client, key: str) -> Iterator[tuple[object, Code]]:
        settings: Mapping[str, Any] = client.config()
        for one in filter(is_users, settings.get(key, ())):
            if not type(one).__module__.startswith("temporalio.testing"):
                yield one, self._code.of(one, key[:-1], Scope.WORLD)

    def _update(self, method: str, owner: Code, made: Made, more: list[tuple[str, Code]]) -> Code:
        stage = self.names.imported("temporalio.client", "WorkflowUpdateStage")
        name = self._handler(made)
        options = [("args", listing("[", self._sent(name, made), "]"))]
        options += [("wait_for_stage", fill("{}.ACCEPTED", stage)), *more]
        return called(fill(f"await {method}", owner), literal(name), named=options)

    def _sent(self, step: str, made: Made, *, asks: bool = False) -> list[Code]:
        """With `asks`, what the test had from a query is asked for again."""
        one, several = made.arguments["arg"], made.arguments["args"]
        values = [*several] if type(one) is object else [one]  # The SDK's mark for no argument.
        names = [*self._parameters.get(step, ()), *[""] * len(values)]
        return [
            (self._asked(value) if asks else None) or self._code.of(value, name, Scope.CASE)
            for value, name in zip(values, names, strict=False)
        ]

    def _asked(self, value: object) -> Code | None:
        # Python shares these objects, so that they may be a query's answer by chance.
        is_shared = value is None or (isinstance(value, int | str) and value in ("", *range(257)))
        for made in () if is_shared else self._test.with_role("query"):
            if made.result is value and made.first.id == self._run.workflow_id:
                name = self._handler(made)
                return called("await run.query", literal(name), *self._sent(name, made))
        return None

    def _options(self, function: Any, made: Made) -> dict[str, Any]:
        named = changed_arguments(function, made)[1]
        return {k: v for k, v in named.items() if k not in (*_LEFT_OUT, *_WRITTEN_APART)}

    def _option(self, name: str, value: object) -> Code:
        if name == "start_signal":
            return literal(str(value))
        return self._code.of(value, name, Scope.CASE if name in _SENT else Scope.WORLD)

    def _worker(self, made: Made) -> Code | None:
        options = {}
        for name, value in self._options(type(made.first).__init__, made).items():
            options[name] = self._code.of(value, name, Scope.WORLD, on_worker=True)
        if "activities" in options and options["activities"].uses("unknown"):
            given = made.arguments["activities"]
            codes = [(one, self._code.of(one, "activity", Scope.WORLD)) for one in given]
            # A method whose object cannot be made is real code, and worth a gap.
            mocks = [one for one, code in codes if code.uses("unknown") and not _is_real(one)]
            self.stubbed |= {name: None for name in map(step_name, mocks) if name}
            kept = [code for one, code in codes if not any(one is mock for mock in mocks)]
            options["activities"] = listing("[", kept, "]")
            if not kept:
                del options["activities"]
                options.pop("activity_executor", None)
        if not options.keys() & {"activities", "workflows", "nexus_service_handlers"}:
            return None
        return called(
            self.names.imported("temporalio.worker", "Worker"), CLIENT, named=options.items()
        )

    def _queue(self, queue: str, tenant_id: str | None) -> Code:
        """Without what the test made up anew, or took from a payload."""
        parts: list[Code | str] = []
        for part in queue.split(tenant_id) if tenant_id and len(tenant_id) > 2 else [queue]:
            steady = part if is_spelt_out(part) else as_glob(part, self.hidden).replace("*", "x")
            parts += [steady, self.tenancy.of_any_tenant]
        is_taken = text_of(*parts[:-1]).text in {one.text for one in self._known.values()}
        return text_of(*parts[:-1], str(len(self._known)) * is_taken).needing("queue", queue)

    def _keeps(self, code: Code, queue: str) -> bool:
        """Whether a call of the test's would use the draft's name for the queue."""
        is_steady = self._known[queue].text == literal(queue).text
        return is_steady or self._known[queue].uses("tenant") or queue in code.lines("queue")


def _beside(made: Made, newest: Mapping[str, list[Made]]) -> list[Made]:
    """Two workers may share a queue, one with the workflows and one with the activities."""
    others = newest[made.arguments["task_queue"]]
    kinds = (kind for kind in ("workflows", "activities") if made.arguments[kind])
    return [made] if any(not any(one.arguments[kind] for one in others) for kind in kinds) else []


def _handles_in(
    result: object, runs: Sequence[Run]
) -> Iterator[tuple[str, Code | str, Run | None]]:
    """How to get from a starter's result to a handle, with the run if it goes by an id."""
    by_id = {run.workflow_id: run for run in runs}
    if isinstance(result, WorkflowHandle | WorkflowUpdateHandle):
        yield "{}", "", None
    elif isinstance(result, str):
        yield from (
            [("client.get_workflow_handle({})", "", by_id[result])] if result in by_id else ()
        )
    else:
        fields = result if isinstance(result, dict) else fields_of(result) or {}
        for name, value in fields.items():
            if isinstance(value, str) and value in by_id and is_name(name):
                reach, key = ("[{}]", literal(name)) if fields is result else (".{}", name)
                yield f"client.get_workflow_handle({{}}{reach})", key, by_id[value]


def _is_real(step: object) -> bool:
    return inspect.ismethod(step) and "<locals>" not in type(step.__self__).__qualname__


def _functions(workers: Sequence[Made]) -> Iterator[tuple[str, Any]]:
    """Each workflow, handler and activity, after its name."""
    for made in workers:
        yield from ((str(step_name(one)), one) for one in made.arguments["activities"])
        for flow in filter(None, map(workflow_definition, made.arguments["workflows"])):
            yield flow.name, flow.run_fn
            for handlers in (flow.signals, flow.updates, flow.queries):
                yield from ((name, one.fn) for name, one in handlers.items())
