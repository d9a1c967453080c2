"""Which edits need a history. In each source, the lines that end in `#!` did not run."""

import asyncio
import runpy

import pytest

from tenantkit.upgrade.changes import Changes
from tenantkit.upgrade.lines import Lines
from tests.upgrade.copies import copies, line_at

ORDER = """
@workflow.defn
class Order:
    @workflow.run
    async def run(self, kind):
"""
RARE = f"{ORDER}        if kind == 'rare':\n"
LONGER = "-    await workflow.sleep(1)\n+    await workflow.sleep(2) #!\n"
LONGER_IN_METHOD = LONGER.replace("    await", "        await")
LONGER_IN_BRANCH = LONGER.replace("    await", "            await")
SLEEP = "await workflow.sleep(2) #!"
CALL = "await workflow.execute_activity('a', "
AUDIT = "class Audit:\n    def info(self, text):\n        workflow.upsert_memo({'a': text})\n"
NOTE = "+            audit_log.info('a') #!\n            pass #!"
BOTH = "            await ask()\n        await ask()\n"
RULES = "== data/rules.json\n-[1]\n+[2]"
DRIFT = {
    "a step's options": (
        f"{RARE}-            {CALL}heartbeat_timeout=1)\n"
        f"+            {CALL}heartbeat_timeout=2, retry_policy=None) #!"
    ),
    "a run's result": f"{RARE}-            return 'a'\n+            return kind or 'b' #!",
}


def findings(folder, text, **options):
    old, new = copies(folder, text)
    changes = Changes(old, new)
    ran = {
        file: [
            number
            for number, line in enumerate((new / file).read_text().splitlines(), 1)
            if not line.endswith("#!") and "def " not in line
        ]
        for file in changes.files
    }
    return changes.findings(ran, **options)


UNREACHED = {
    "an object of the project's with a logger's name": (
        f"{AUDIT}audit_log = Audit(){RARE}{NOTE}",
        "audit_log.info('a') #!",
    ),
    "a parameter with a logger's name": (
        AUDIT + RARE.replace("kind)", "kind, audit_log)") + NOTE,
        None,
    ),
    "a new member of a set": (
        f"-BIG = frozenset({{'a'}})\n+BIG = frozenset({{'a', 'b'}}){ORDER}"
        f"        if kind in BIG:\n{BOTH}",
        "if kind in BIG:",
    ),
    "a member of a set that a helper tests": (
        f"def is_big(kind):\n-    return kind in (1, 2)\n+    return kind in (1,){ORDER}"
        f"        if is_big(kind):\n{BOTH}",
        "return kind in (1,)",
    ),
    "a member of an attribute": (
        f"{ORDER}        if kind not in self.big:\n{BOTH}    def __init__(self):\n"
        "-        self.big = [1]\n+        self.big = [2]",
        "if kind not in self.big:",
    ),
    "an entry of an inline dict": (
        f"{ORDER}-        if {{1: 0, 2: 1}}[kind]:\n+        if {{1: 1, 2: 1}}[kind]:\n{BOTH}",
        "if {1: 1, 2: 1}[kind]:",
    ),
    "a new entry in place of a default": (
        f"{ORDER}-        steps = {{1: 'a'}}\n+        steps = {{1: 'a', 2: 'b'}}\n"
        "        step = steps.get(kind, 'a')\n        await workflow.execute_activity(step)",
        "step = steps.get(kind, 'a')",
    ),
    "an entry that a helper gives to a condition": (
        f"-BIG = {{1: 0}}\n+BIG = {{1: 1}}\ndef is_big(kind):\n    return BIG[kind]{ORDER}"
        f"        if is_big(kind):\n{BOTH}",
        "return BIG[kind]",
    ),
    "a workflow beside its tests": (
        f"{ORDER}        pass\n== test_it.py\ndef test_it(): ...{ORDER.replace('Order', 'B')}"
        + LONGER_IN_METHOD,
        SLEEP,
    ),
    "the result of a base class's main method": (
        "class Base:\n    @workflow.run\n    async def run(self, kind):\n-        return 1\n"
        f"+        return 2 #!{ORDER.replace('Order', 'Order(Base)')}        await super().run(1)",
        "return 2 #!",
    ),
    "the result of a function inside the main method": (
        f"{ORDER}        def days():\n-            return 1\n+            return 2 #!",
        "return 2 #!",
    ),
    "a step's task queue": (
        f"{RARE}-            {CALL}task_queue='a')\n+            {CALL}task_queue='b') #!",
        None,
    ),
    "a new handler of errors that the base caught elsewhere": (
        f"{ORDER}        with kind:\n-            await ask()\n+            try:\n"
        "+                await ask()\n+            except Exception: #!\n"
        f"+                {SLEEP}",
        "except Exception: #!",
    ),
    "a changed handler of errors": (
        f"{ORDER}        try:\n            await ask()\n        except Exception: #!\n"
        + LONGER_IN_BRANCH,
        SLEEP,
    ),
    "a changed line": (RARE + LONGER_IN_BRANCH, SLEEP),
    "a helper in another package": (
        f"from shop import steps{ORDER}        await steps.pause()\n"
        f"== src/shop/__init__.py\nfrom . import steps\n== src/shop/steps.py\n"
        f"async def pause():\n{LONGER}",
        SLEEP,
    ),
    "a mixin's handler": (
        "from mixins import Holds"
        + ORDER.replace("Order", "Order(Holds)")
        + "        pass\n== mixins.py\nclass Holds:\n    @workflow.signal\n"
        f"    async def hold(self):\n{LONGER_IN_METHOD}",
        SLEEP,
    ),
    "a method of an argument's field": (
        f"class Plan:\n    async def follow(self):\n{LONGER_IN_METHOD}class Job:\n    plan: 'Plan'"
        + ORDER.replace("kind", "job: Job")
        + "        await job.plan.follow()",
        SLEEP,
    ),
    "a method that is looked up by name": (
        f"{ORDER}        await getattr(self, kind)()\n"
        f"    async def rare(self):\n{LONGER_IN_METHOD}",
        SLEEP,
    ),
    "a function in a table": (
        f"async def rare():\n{LONGER}STEPS = {{}}\nSTEPS['rare'] = rare{ORDER}"
        "        await STEPS[kind]()",
        SLEEP,
    ),
    "a function that a decorator registers": (
        "STEPS = {}\ndef step(function):\n    STEPS[function.__name__] = function\n"
        f"@step\nasync def rare():\n{LONGER}{ORDER}        await STEPS[kind]()",
        SLEEP,
    ),
    "a wrapper that a class's decorator adds": (
        f"def paced(cls):\n    async def pause(self):\n{LONGER_IN_METHOD}    cls.pause = pause\n"
        f"    return cls\n@paced{ORDER}        await self.pause()",
        SLEEP,
    ),
    "a removed override": (
        "class Base:\n    async def pause(self):\n        await workflow.sleep(2) #!"
        + ORDER.replace("Order", "Order(Base)")
        + "        await self.pause()\n-    async def pause(self): ...",
        SLEEP,
    ),
    "an interceptor": (
        f"{ORDER}        pass\nclass Audit(worker.WorkflowInboundInterceptor):\n"
        f"    async def handle_signal(self, input):\n{LONGER_IN_METHOD}",
        SLEEP,
    ),
    "a deleted line": (
        f"{RARE}            kind = 1 #!\n-            await workflow.sleep(1)\n        return 1",
        "kind = 1 #!",
    ),
    "a deleted branch": (
        f"{ORDER}-        if kind:\n-            await workflow.sleep(1)\n        return 1",
        "return 1",
    ),
    "a deleted recovery from an error": (
        f"{ORDER}-        try:\n-            await ask()\n-        except Exception:\n"
        "-            pass\n+        await ask()\n        return 1",
        "return 1",
    ),
    "a deleted call of a helper that branches": (
        f"async def pause(kind):\n    if kind:\n        await workflow.sleep(1){ORDER}"
        "-        await pause(kind)\n        return 1",
        "return 1",
    ),
    "a line that is indented into a branch": (
        f"{RARE}            kind = 1 #!\n-        await workflow.sleep(2)\n+            {SLEEP}",
        None,
    ),
    "a condition whose branch never ran": (
        f"{ORDER}-        if kind > 9:\n+        if kind > 5:\n            {SLEEP}",
        SLEEP,
    ),
    "a condition that always returned": (
        f"{ORDER}-        if kind > 9:\n+        if kind > 5:\n            return\n        {SLEEP}",
        SLEEP,
    ),
    "one arm of a conditional expression": (
        f"{ORDER}        await workflow.sleep(\n            1\n            if kind\n"
        "-            else 2\n+            else 3 #!\n        )",
        "else 3 #!",
    ),
    "a branch that shares its line": (
        f"{ORDER}-        if kind: await workflow.sleep(1)\n+        if kind: await other()",
        "if kind: await other()",
    ),
    "the activity that a one-line expression chooses": (
        f"{ORDER}-        await workflow.execute_activity('a' if kind else 'b')\n"
        "+        await workflow.execute_activity('a' if kind else 'c')",
        "await workflow.execute_activity('a' if kind else 'c')",
    ),
    "a comprehension over nothing": (
        f"{ORDER}        return [\n-            await ask(1)\n+            await ask(2) #!\n"
        "            for _ in kind\n        ]",
        "await ask(2) #!",
    ),
    "another constant of the class": (
        f"{RARE}-            kind = self.A\n+            kind = self.B #!\n    A = 1\n    B = 2",
        "kind = self.B #!",
    ),
    "another class": (
        f"class A: ...\nclass B: ...{RARE}-            raise A\n+            raise B #!",
        "raise B #!",
    ),
    "a new handler for what a dynamic one took": (
        f"{ORDER}        pass\n    @workflow.signal(dynamic=True)\n    def any(self): ...\n"
        f"+    @workflow.signal\n+    async def hold(self):\n+        {SLEEP}",
        SLEEP,
    ),
    "a constant": (
        f"from limits import DAYS{RARE}            await workflow.sleep(DAYS) #!\n"
        "== limits.py\n-BASE = 0\n+BASE = 2\nDAYS = BASE * 2",
        "await workflow.sleep(DAYS) #!",
    ),
    "a class's constant": (
        f"{RARE}            await workflow.sleep(self.DAYS) #!\n-    DAYS = 0\n+    DAYS = 2",
        "await workflow.sleep(self.DAYS) #!",
    ),
    "a variable that a condition reads": (
        f"{ORDER}-        most = 9\n+        most = 5\n"
        f"        if kind > most:\n            {SLEEP}",
        SLEEP,
    ),
    "an attribute that a loop reads": (
        f"{ORDER}        for _ in range(self.n):\n            {SLEEP}\n"
        "    def __init__(self):\n-        self.n = 1\n+        self.n = 2",
        SLEEP,
    ),
    "the result of a helper in a condition": (
        f"def is_big(n):\n-    return n > 9\n+    return n > 5{ORDER}"
        f"        if is_big(kind):\n            {SLEEP}",
        SLEEP,
    ),
    "an entry of a table of steps": (
        f"-STEPS = {{'a': [1], 'b': [1]}}\n+STEPS = {{'a': [1], 'b': [1, 2]}}{ORDER}"
        "        for step in STEPS[kind]:\n            await ask(step)",
        "for step in STEPS[kind]:",
    ),
    "a helper's default": (
        "-async def pause(days=0):\n+async def pause(days=2):\n"
        f"    await workflow.sleep(days) #!{ORDER}        await pause()",
        "await workflow.sleep(days) #!",
    ),
    "another variable": (
        f"{ORDER}        a, b = kind\n        if a:\n"
        "-            await workflow.sleep(a)\n+            await workflow.sleep(b) #!",
        "await workflow.sleep(b) #!",
    ),
    "a changed file that also moved": (
        "".join(f"-{line}\n" for line in f"{RARE}            pass".splitlines())
        + "== shop/order.py\n"
        + "".join(f"+{line}\n" for line in f"{RARE}            {SLEEP}".splitlines()),
        SLEEP,
    ),
    "aliases": (
        "from temporalio.workflow import defn as flow, run\n@flow\nclass Order:\n    @run\n"
        f"    async def run(self):\n{LONGER_IN_METHOD}",
        SLEEP,
    ),
    "a log call that waits": (
        f"{RARE}            pass #!\n+            workflow.logger.info(await ask()) #!",
        None,
    ),
    "the old side of a new patch": (
        f"{ORDER}-        await workflow.sleep(1)\n+        if workflow.patched('p'):\n"
        f"+            pass #!\n+        elif kind:\n+            {SLEEP}",
        SLEEP,
    ),
    "code behind a patch that the base has": (
        f"{ORDER}        if workflow.patched('p'):\n{LONGER_IN_BRANCH}",
        SLEEP,
    ),
}


@pytest.mark.parametrize(("text", "line"), UNREACHED.values(), ids=UNREACHED)
def test_a_change_that_no_history_reached_is_inconclusive(tmp_path, text, line):
    (found,) = findings(tmp_path, text)

    assert (found.code, found.severity) == ("upgrade/unreached", "inconclusive")
    at = line_at(tmp_path / "new", found.location)
    assert at == line if line else at.endswith("#!")


SAFE = {
    **DRIFT,
    "a logger beside an object that is none": (
        f"import logging\n{AUDIT}audit_log = logging.getLogger(){RARE}{NOTE}"
    ),
    "a logger of the project's": (
        AUDIT.replace("upsert_memo", "logger.info") + f"audit_log = Audit(){RARE}{NOTE}"
    ),
    "a set that is reordered and named": (
        f"+BIG = {{2, 1}}{ORDER}-        if kind in (1, 2):\n+        if kind in BIG:\n{BOTH}"
    ),
    "a set that decides only what is logged": (
        f"-BIG = [1]\n+BIG = [2]{ORDER}        if kind in BIG:\n            print(kind)"
    ),
    "a data file that only an activity reads": (
        f"RULES = open('data/rules.json').read()\n@activity.defn\ndef a(): return RULES{ORDER}"
        f"        await workflow.execute_activity(a)\n{RULES}"
    ),
    "a new handler of errors that used to end the run": (
        f"{ORDER}-        await ask()\n+        try:\n+            await ask()\n"
        f"+        except Exception: #!\n+            {SLEEP}"
    ),
    "a library's decorator on a class": (
        f"-@dataclass\n+@dataclass(frozen=True)\nclass Plan:\n    async def follow(self):\n"
        f"        {SLEEP}{RARE}            await Plan().follow() #!"
    ),
    "a file beside code that parses text and opens nothing": (
        f"{ORDER}        if json.loads(kind)['data']:\n{BOTH}{RULES}"
    ),
    "a line that ran": RARE + LONGER_IN_BRANCH.replace(" #!", ""),
    "a new entry of a table of steps": (
        f"-STEPS = {{'a': 'x'}}\n+STEPS = {{'a': 'x', 'b': 'y'}}{ORDER}"
        "        await workflow.execute_activity(STEPS[kind])"
    ),
    "an entry that is only an argument": (
        f"-FEES = {{'a': 1}}\n+FEES = {{'a': 2}}{ORDER}        {CALL}FEES[kind])"
    ),
    "the call whose recorded result a condition reads": (
        f"{ORDER}-        is_late = {CALL}1)\n+        is_late = {CALL}2)\n"
        f"        if is_late:\n            {SLEEP}"
    ),
    "a deletion where a history passed": f"{ORDER}-        kind = 1\n        return kind",
    "a condition with both outcomes": (
        f"{ORDER}-        if kind > 9:\n+        if kind > 5:\n            return\n        return 1"
    ),
    "comments, annotations and layout": (
        f"{RARE}-            days = max(1, 2)\n+            'Why.' #!\n+            # Why. #!\n"
        "+            days: int = max( #!\n+                1, 2, #!\n+            ) #!"
    ),
    "imports": (
        f"+from temporalio.workflow import sleep{RARE}-            await workflow.sleep(1)\n"
        "+            import json #!\n+            await sleep(1) #!"
    ),
    "logging": (
        f"{RARE}-            workflow.logger.info('a')\n+            if len(kind): #!\n"
        f"+                workflow.logger.warning(f'{{kind.upper()}}') #!\n            {SLEEP}"
    ),
    "a handler that logs and raises again": (
        f"{ORDER}-        await ask()\n+        try:\n+            await ask()\n"
        "+        except Exception: #!\n+            workflow.logger.exception('no') #!\n"
        "+            raise #!"
    ),
    "renamed locals, attributes and helpers": (
        f"{RARE}-            a = self.x = await self.one()\n-            return a\n"
        "+            b = self.y = await self.two() #!\n+            return b #!\n"
        f"-    async def one(self):\n+    async def two(self):\n        {SLEEP}"
    ),
    "a renamed class": (
        f"-class A: ...\n+class B: ...{RARE}-            raise A\n+            raise B #!"
    ),
    "the typed variant of a call": (
        f"{RARE}-            await workflow.execute_activity('a')\n"
        "+            await workflow.execute_activity_method('a') #!"
    ),
    "a literal that became a constant": (
        f"+DAYS = 2{RARE}-            await workflow.sleep(2)\n"
        "+            await workflow.sleep(DAYS) #!"
    ),
    "a helper that moved": (
        f"-async def pause():\n-    {SLEEP}\n+from steps import pause{RARE}"
        f"            await pause() #!\n== steps.py\n+async def pause():\n+    {SLEEP}"
    ),
    "an activity and its helper": (
        "def price():\n-    return 1\n+    return 2 #!\n@activity.defn(name='charge')\n"
        f"-def charge():\n+def bill():\n+    print(1 / 1) #!\n    return price() #!{RARE}"
        "-            await workflow.execute_activity(charge)\n"
        "+            await workflow.execute_activity(bill) #!"
    ),
    "a query and a validator": (
        f"{ORDER}        pass\n    @workflow.query\n    def state(self):\n-        return 1\n"
        "+        return 2 #!\n    @workflow.update\n    def add(self): ...\n    @add.validator\n"
        "    def check(self):\n-        pass\n+        raise ValueError #!"
    ),
    "a new handler and its helper": (
        f"{ORDER}        pass\n+    @workflow.signal\n+    async def hold(self):\n"
        f"+        await self.pause() #!\n+    async def pause(self):\n+        {SLEEP}"
    ),
    "a new workflow": f"{ORDER}        pass\n"
    + "".join(f"+{line}\n" for line in f"{ORDER}        {SLEEP}".replace("Order", "B").split("\n")),
    "a mock of a workflow": f"{ORDER}        pass\n== tests/fakes.py{ORDER}{LONGER_IN_METHOD}",
    "a new patch around old code": (
        f"+async def more():\n+    {SLEEP}{RARE}-            await ask()\n"
        "+            if workflow.patched('p'): #!\n+                await more() #!\n"
        "+            else: #!\n+                await ask() #!"
    ),
    "a new patch in a flag and a condition": (
        f"{RARE}+            is_new = workflow.patched('p') #!\n"
        f"+            if kind and is_new: #!\n+                {SLEEP}\n            return #!"
    ),
    "a new patch that returns early": (
        f"{ORDER}+        if not workflow.patched('p'):\n+            return 1\n"
        f"+        {SLEEP}\n        return 1"
    ),
}


@pytest.mark.parametrize("text", SAFE.values(), ids=SAFE)
def test_a_change_that_ran_or_cannot_affect_a_replay_passes(tmp_path, text):
    assert findings(tmp_path, text) == []


@pytest.mark.parametrize("text", DRIFT.values(), ids=DRIFT)
def test_a_change_that_can_only_drift_needs_a_history_if_drift_fails(tmp_path, text):
    (found,) = Changes(*copies(tmp_path, text), with_drift=True).findings({})

    assert found.code == "upgrade/unreached"


@pytest.mark.parametrize(
    "reading",
    [
        "RULES = json.loads((Path(__file__).parent / 'data' / 'rules.json').read_text())",
        "with open('data/rules.json') as file:\n    RULES = json.load(file)",
        "def get(name):\n    return json.load(open(f'data/{name}.json'))\nRULES = get('rules')",
        "RULES = [json.loads(one.read_text()) for one in Path('data').iterdir()]",
        "RULES = json.load(open(os.path.join('data', os.environ['RULES'])))",
    ],
)
def test_a_changed_data_file_that_workflow_code_reads_is_inconclusive(tmp_path, reading):
    (found,) = findings(tmp_path, f"{reading}{ORDER}        if kind > RULES[0]:\n{BOTH}{RULES}")

    assert (found.severity, found.location) == ("inconclusive", "data/rules.json:1")


def test_a_shared_helper_counts_until_all_its_workflows_are_unaffected(tmp_path):
    order = f"{ORDER}        await pause()"
    text = f"async def pause():\n{LONGER}{order}{order.replace('Order', 'Refund')}"
    changes = Changes(*copies(tmp_path, text))

    counts = [
        len(changes.findings({}, unaffected=names))
        for names in ([], ["Order"], ["Order", "Refund"])
    ]

    assert (changes.files, counts) == ({"flows.py"}, [1, 1, 0])


GUARD = "-        if workflow.patched('p'):\n-            await new()\n-        else:\n"
GUARD += "-            await old()\n"
DEPRECATE, NEW = "        workflow.deprecate_patch('p')\n", "        await new() #!\n"


@pytest.mark.parametrize(
    ("body", "severity", "stranded"),
    [
        (f"{GUARD}+{DEPRECATE}+{NEW}", "warning", "before the patch was deployed"),
        (f"-{DEPRECATE}{NEW}", "warning", "before the patch was deprecated"),
        (f"{GUARD}+{NEW}", "inconclusive", "the base's have its marker"),
    ],
)
def test_a_removed_patch_says_which_runs_it_strands(tmp_path, body, severity, stranded):
    (found,) = findings(tmp_path, ORDER + body)

    assert (found.code, found.severity) == ("upgrade/patch-removed", severity)
    assert all(words in found.message for words in ("'p'", "Order", stranded))


@pytest.mark.parametrize(
    ("prefix", "encoding", "newline"),
    [("", "utf-8-sig", "\r\n"), ("# coding: latin-1\n", "latin-1", "\n")],
)
def test_an_encoding_or_line_ending_is_no_change(tmp_path, prefix, encoding, newline):
    old, new = copies(tmp_path, f"{ORDER}        return 1")
    source = (old / "flows.py").read_text() + "    def __str__(self): return 'é'\n"
    (old / "flows.py").write_text(source, "utf-8")
    (new / "flows.py").write_text(prefix + source, encoding, newline=newline)

    assert Changes(old, new).findings({}) == []


def test_a_file_that_does_not_parse_matters_only_if_it_is_needed(tmp_path):
    (found,) = findings(tmp_path, f"{ORDER}        pass\n+    (\n== template.py\n+def {{{{ x }}}}")

    assert (found.severity, found.location[:9]) == ("inconclusive", "flows.py:")
    assert "does not parse" in found.message


def test_an_expression_too_deep_to_read_is_a_gap(tmp_path):
    (found,) = findings(tmp_path, f"{ORDER}        pass\n+        kind = {'kind + ' * 900}1")

    assert (found.severity, "changes are unknown" in found.message) == ("inconclusive", True)


EVERY_CONSTRUCT = """
+        def twice(n):
+            return n * 2
+        for n in range(3):
+            if n == 1:
+                continue
+            elif n == 2 and kind:
+                break
+        else:
+            kind = twice(
+                1
+            )
+        try:
+            kind = 1 / (kind - 2)
+        except ZeroDivisionError:
+            kind = [
+                twice(n)
+                for n in range(2)
+            ]
+        finally:
+            n = 0
+        while True:
+            match kind:
+                case [_, _]:
+                    return
+                case _:
+                    await asyncio.sleep(0)
+                    return
"""


@pytest.mark.parametrize(
    ("kinds", "missed"),
    [
        ([0, 1], []),
        ([0], ["break", "case _:"]),
        ([1], ["return n * 2", "kind = twice(", "except ZeroDivisionError:", "return"]),
    ],
)
def test_the_lines_that_python_traces_show_which_branches_ran(tmp_path, kinds, missed):
    assert missed_by(kinds, tmp_path, f"{ORDER}        pass{EVERY_CONSTRUCT}") == missed


@pytest.mark.parametrize(("kind", "is_missed"), [(0, True), (1, False)])
@pytest.mark.parametrize(
    "line",
    [
        "is_due = kind and kind < 5",
        "is_due = kind < 5 if kind else False",
        "kind and await asyncio.sleep(0)",
        "count = 5 if kind else 1",
    ],
)
def test_a_changed_part_of_a_line_has_to_be_evaluated(tmp_path, line, kind, is_missed):
    was = line.replace("5", "9").replace("(0)", "(1)")
    text = f"{ORDER}        is_due = 0\n-        {was}\n+        {line}\n        if is_due: ..."
    text += "\n        for _ in range(count): ..." * line.startswith("count")

    assert missed_by([kind], tmp_path, text) == [line] * is_missed


def missed_by(kinds, folder, text):
    old, new = copies(folder, text)
    file = str((new / "flows.py").resolve())
    order, lines = runpy.run_path(file)["Order"](), Lines({file})
    with lines.tracing():
        for kind in kinds:
            asyncio.run(order.run(kind))

    found = Changes(old, new).findings({"flows.py": [point for _, point in lines.take()]})
    return [line_at(new, one.location) for one in found]
