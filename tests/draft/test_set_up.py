"""What a test stores before the start is stored by its draft too, or leaves a gap at its line."""

import textwrap

import pytest

from tenantkit.draft.code import TODO
from tests.draft.test_adapter_from_tests import drafted, run, write

BANK = """
import json, os, sqlite3
from datetime import timedelta
from pathlib import Path
import pydantic
from temporalio import activity, exceptions, workflow

LIMITS, RATE = {}, None
OPEN = "SELECT 1 FROM accounts WHERE tenant_id = ? AND id = ? AND state = 'open'"
LINES = "SELECT sum(cents) FROM lines WHERE invoice_id = ?"

class Payment(pydantic.BaseModel):
    tenant_id: str = pydantic.Field(pattern="^org_")
    invoice_id: str = pydantic.Field(pattern=r"^INV-\\d{4}$")
    branch: str = pydantic.Field(max_length=5)
    memo: str
    account_id: int = 0
    memo_id: str = ""

class Steps:
    def __init__(self, source=None):
        self.source, self.known, self.log = source, {}, []

    def expect(self, payment):
        self.known[payment.tenant_id, payment.invoice_id] = 1

    def open_account(self, tenant_id, holder):
        self.log.append((tenant_id, holder))
        return len(self.log)

    @activity.defn
    async def check(self, p: Payment):
        try:
            return LOOK_UP
        except Exception as error:
            raise exceptions.ApplicationError(repr(error), non_retryable=True) from None

def cents(db, p):
    tables = "invoices JOIN accounts ON accounts.id = account_id JOIN plans ON plans.id = plan"
    found = f"SELECT cents FROM {tables} WHERE tenant_id = ? AND number = ?"
    return db.execute(found, (p.tenant_id, p.invoice_id)).fetchone()[0]

@workflow.defn(sandboxed=False)
class Pay:
    @workflow.run
    async def run(self, p: Payment):
        limit = timedelta(minutes=1)
        return await workflow.execute_activity("check", p, start_to_close_timeout=limit)
"""
TEST = """
import json, os, sqlite3, pytest
from temporalio.contrib.pydantic import pydantic_data_converter as converter
from temporalio.testing import WorkflowEnvironment
from temporalio.worker import Worker
import bank

@pytest.fixture
def given(tmp_path):
{fixture}

async def test_it(tmp_path, given):
    p = bank.Payment(tenant_id="initech", invoice_id="INV-0007", branch="Leeds", memo="x y")
{body}
    async with await WorkflowEnvironment.start_time_skipping(data_converter=converter) as env:
        parts = dict(task_queue="q", workflows=[bank.Pay], activities=[steps.check])
        async with Worker(env.client, **parts):
            await env.client.execute_workflow(bank.Pay.run, p, id="x", task_queue="q")
"""
ROWS = """
db.executescript('''
    CREATE TABLE plans (id TEXT PRIMARY KEY, cents INT);
    CREATE TABLE accounts (id INTEGER PRIMARY KEY, tenant_id, plan);
    CREATE TABLE invoices (account_id, number, PRIMARY KEY (account_id, number));
    INSERT INTO plans VALUES ('Baker Street', -4111111111111111);
    INSERT INTO accounts VALUES (1, 'initech', 'Baker Street');
''')
db.executemany("INSERT INTO invoices VALUES (?, ?)", [(1, "INV-0007"), (2, "INV-0008")])
db.commit()
"""
IN_A_FILE = "cents(sqlite3.connect(self.source), p)"
SEEDS = {
    "rows": (
        IN_A_FILE,
        "pass",
        f'db = sqlite3.connect(tmp_path / "b.db"){ROWS}steps = bank.Steps(tmp_path / "b.db")',
    ),
    "rows in memory": (
        "cents(self.source, p)",
        "pass",
        f'db = sqlite3.connect(":memory:"){ROWS}steps = bank.Steps(db)',
    ),
    "a fixture's rows": (
        IN_A_FILE,
        f'db = sqlite3.connect(tmp_path / "b.db"){ROWS}return tmp_path / "b.db"',
        "steps = bank.Steps(given)",
    ),
    "rows that are alike, and rows that were rolled back": (
        "[2].index(sqlite3.connect(self.source).execute(LINES, (p.invoice_id,)).fetchone()[0])",
        "pass",
        'db = sqlite3.connect(tmp_path / "b.db")\n'
        'db.execute("CREATE TABLE lines (invoice_id, cents)")\n'
        'add = "INSERT INTO lines VALUES (?, ?)"\n'
        "db.execute(add, (p.invoice_id, 50))\ndb.rollback()\n"
        "db.executemany(add, [(p.invoice_id, 1)] * 2)\n"
        'db.execute("SAVEPOINT draft")\ndb.execute(add, (p.invoice_id, 70))\n'
        'db.execute("ROLLBACK TO SAVEPOINT draft")\n'
        'db.commit()\nsteps = bank.Steps(tmp_path / "b.db")',
    ),
    "a worker's object": (
        "self.known[p.tenant_id, p.invoice_id] + self.known[f'to:{p.tenant_id}'] + self.log[0]",
        "pass",
        'steps = bank.Steps()\nsteps.expect(p)\nsteps.known["to:initech"] = 2\n'
        'steps.known["initech:sk-live-9f8e7d"] = 1\nsteps.log.append(3)',
    ),
    "rows with keys of their own": (
        "sqlite3.connect(self.source).execute(OPEN, (p.tenant_id, p.account_id)).fetchone()[0]",
        "pass",
        'db = sqlite3.connect(tmp_path / "b.db")\n'
        'columns = "id INTEGER PRIMARY KEY, tenant_id, mail UNIQUE, state"\n'
        'db.execute(f"CREATE TABLE accounts ({columns})")\n'
        'row = "initech", "ada@corp.example"\n'
        'new = db.execute("INSERT INTO accounts (tenant_id, mail) VALUES (?, ?)", row)\n'
        "p.account_id = new.lastrowid\n"
        "db.execute(\"UPDATE accounts SET state = 'open'\")\n"
        'db.commit()\nsteps = bank.Steps(tmp_path / "b.db")',
    ),
    "an id that a store gives": (
        "[self.log[p.account_id - 1][0]].index(p.tenant_id)",
        "pass",
        'steps = bank.Steps()\np.account_id = steps.open_account("initech", "Baker Street")',
    ),
    "one dict for all tenants": (
        "[self.known[p.memo_id]].index(p.tenant_id)",
        "pass",
        'steps = bank.Steps()\np.memo_id = "m-1"\nsteps.known["m-1"] = "initech"',
    ),
    "a document under its tenant's prefix": (
        "json.loads(self.known[p.memo_id])['title'][p.memo_id.index(p.tenant_id + '/') :]",
        "pass",
        'steps = bank.Steps()\np.memo_id = "initech/docs/1.json"\n'
        'steps.known[p.memo_id] = json.dumps({"title": "Baker Street"}).encode()',
    ),
    "a dict for each tenant": (
        "LIMITS[p.tenant_id][p.memo_id]",
        "pass",
        'p.memo_id = "SKU-9"\nbank.LIMITS["initech"] = {"SKU-9": 5}\nsteps = bank.Steps()',
    ),
    "a fixture's patch of a dict": (
        "LIMITS[p.tenant_id]",
        'pytest.MonkeyPatch().setitem(bank.LIMITS, "initech", 4)',
        "steps = bank.Steps()",
    ),
    "a module": (
        "LIMITS[p.tenant_id] * RATE + len(os.environ['BANK_KEY'])",
        "pass",
        'bank.LIMITS["initech"] = 4\nbank.RATE = 2\nos.environ["BANK_KEY"] = "sk-live-9f8e7d"\n'
        "steps = bank.Steps()",
    ),
    "files": (
        "len(Path(self.source, p.tenant_id, p.invoice_id + '.txt').read_text())",
        "pass",
        '(tmp_path / "initech").mkdir()\n'
        '(tmp_path / "initech/INV-0007.txt").write_text("Baker Street", encoding="utf-8")\n'
        "steps = bank.Steps(tmp_path)",
    ),
}


def project(look_up, fixture, body):
    test = TEST.format(fixture=textwrap.indent(fixture, "    "), body=textwrap.indent(body, "    "))
    test = test.replace("initech", "org_initech")
    return {"bank": BANK.replace("LOOK_UP", look_up), "test_bank": test}


@pytest.mark.parametrize("seed", SEEDS)
def test_it_is_stored_for_each_tenant_and_case_without_the_tests_values(tmp_path, seed):
    drafted(tmp_path, project(*SEEDS[seed]))

    done = run(tmp_path, "pytest", "test_tenancy.py", "-k", "leak_at_once or twice")

    assert (done.returncode, "2 passed" in done.stdout) == (0, True), done.stdout


def test_what_is_stored_carries_the_canary_so_that_a_leak_of_it_is_found(tmp_path):
    cached = "LIMITS.setdefault(p.memo_id, self.known[p.tenant_id, p.memo_id])"
    body = 'p.memo_id = "m-1"\nsteps = bank.Steps()\nsteps.known["initech", "m-1"] = "Baker Street"'
    drafted(tmp_path, project(cached, "pass", body))

    done = run(tmp_path, "pytest", "test_tenancy.py", "-k", "after_another")

    assert "isolation/foreign-data" in done.stdout


@pytest.mark.parametrize(
    "body",
    [
        'db = sqlite3.connect("kept.db")\ndb.execute("CREATE TABLE t (a)")',
        'with open(tmp_path / "a.json", "w") as file:\n    json.dump([], file)',
        "from sqlalchemy import orm\norm.Session().add_all([])",
    ],
)
def test_what_cannot_be_stored_again_leaves_a_gap(tmp_path, body):
    write(
        tmp_path,
        project(
            "str(sqlite3.connect('kept.db').execute('SELECT 1').fetchall())",
            "pass",
            f"{body}\nsteps = bank.Steps()",
        ),
    )

    run(tmp_path, "tenantkit", "init", "--adapter-from-tests")

    gaps = [
        line for line in (tmp_path / "test_tenancy.py").read_text().splitlines() if TODO in line
    ]
    assert [gap.split(TODO)[1] for gap in gaps] == [
        "fill in what the test stores before the start (test_bank.py:15)."
    ]


def test_a_draft_whose_rule_is_skipped_does_not_count_as_tried(tmp_path):
    skips = "def pytest_runtest_setup(item):\n    if item.cls: __import__('pytest').skip()"
    write(tmp_path, project("1", "pass", "steps = bank.Steps()") | {"conftest": skips})

    done = run(tmp_path, "tenantkit", "init", "--adapter-from-tests")

    assert ("was not run" in done.stderr, "TODO: 1" in done.stderr) == (True, True), done.stderr


def test_a_draft_whose_case_cannot_complete_says_so(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTEST_ADDOPTS", "-k test_it")
    body = 'os.environ["TOKEN_ORG_INITECH"] = "1"\nsteps = bank.Steps()'
    write(tmp_path, project("os.environ['TOKEN_' + p.tenant_id.upper()]", "pass", body))

    done = run(tmp_path, "tenantkit", "init", "--adapter-from-tests")

    assert (done.returncode, "TOKEN_ORG_ACME" in done.stderr) == (0, True), done.stderr
    assert f"{TODO}a case did not complete" in (tmp_path / "test_tenancy.py").read_text()


def test_the_projects_limit_for_a_test_does_not_cut_a_rule_short(tmp_path):
    write(tmp_path, project("1", "pass", "steps = bank.Steps()"))
    (tmp_path / "pytest.ini").write_text("[pytest]\nasyncio_mode = auto\ntimeout = 120\n")
    (tmp_path / "conftest.py").write_text(
        "def pytest_addoption(parser): parser.addini('timeout', '')"
    )

    run(tmp_path, "tenantkit", "init", "--adapter-from-tests")

    assert "pytestmark = pytest.mark.timeout(0)" in (tmp_path / "test_tenancy.py").read_text()
