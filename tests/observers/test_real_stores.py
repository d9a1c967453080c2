"""The suites and the faults on PostgreSQL, Valkey and an S3 server."""

import asyncio
import contextlib
import inspect

import asyncpg
import botocore.exceptions
import psycopg
import psycopg2
import pytest
import redis.asyncio
from temporalio import activity, workflow

from tenantkit import Fault, IsolationSuite, OffboardingSuite
from tests.observers.test_sql_rows import ALL, FOR_THE_SESSION, SECURED, dsn  # noqa: F401
from tests.suites.shop import Shop, step, verdicts_of


@workflow.defn
class Works:
    @workflow.run
    async def run(self, order: dict) -> None:
        await step("work", order)


@workflow.defn
class WorksTwice:
    @workflow.run
    async def run(self, order: dict) -> None:
        await step("work", order)
        await step("work", order)


def doing(work, **parts):
    @activity.defn(name="work")
    async def run(order: dict) -> None:
        await (work(order) if inspect.iscoroutinefunction(work) else asyncio.to_thread(work, order))

    class WithoutEffects(Shop):
        effects = Shop.__base__.effects

    return WithoutEffects(Works, run, **parts)


def failures(verdicts):
    return {f.message for verdict in verdicts for f in verdict.findings if f.fails}


async def test_a_call_fails_with_its_librarys_own_error(tenant_harness, dsn, redis_url):  # noqa: F811
    add = "INSERT INTO docs (id) SELECT max(id) + 1 FROM docs"

    def by_driver(driver):
        with contextlib.closing(driver.connect(dsn)) as db:
            db.autocommit = True
            db.cursor().execute(add)

    async def by_asyncpg():
        db = await asyncpg.connect(dsn)
        try:
            await db.execute(add)
        finally:
            await db.close()

    def by_redis():
        with redis.from_url(redis_url, retry=None) as client:
            client.incr("count")

    async def by_async_redis():
        async with redis.asyncio.from_url(redis_url, retry=None) as client:
            await client.incr("count")

    def count():
        with psycopg.connect(dsn) as db, redis.from_url(redis_url) as client:
            return len(db.execute(ALL).fetchall()) + int(client.get("count") or 0)

    ways = {
        lambda: asyncio.to_thread(by_driver, psycopg): psycopg.OperationalError,
        lambda: asyncio.to_thread(by_driver, psycopg2): psycopg2.OperationalError,
        by_asyncpg: asyncpg.ConnectionDoesNotExistError,
        lambda: asyncio.to_thread(by_redis): redis.ConnectionError,
        by_async_redis: redis.ConnectionError,
    }
    tries = [(way, kind) for way in ways for kind in ("fail-call", "fail-after-call")]
    seen = []

    async def work(order):
        way, _ = tries[len(seen)]
        with pytest.raises(ways[way]) as caught:
            await way()
        seen.append(caught.type)

    async with tenant_harness(doing(work), checks=[], max_attempts=1) as kit:
        for _, kind in tries:
            before = count()
            kit.inject(Fault(kind, "work"))
            await (await kit.start("north")).result()
            assert count() - before == (kind == "fail-after-call")

    assert seen == [ways[way] for way, _ in tries]


@pytest.mark.parametrize(
    ("forgotten", "place"), [("", ""), ("rows", "docs"), ("keys", "redis"), ("objects", "vault")]
)
def test_what_a_deletion_forgets_is_found(forgotten, place, dsn, redis_url, s3):  # noqa: F811
    keys = redis.from_url(redis_url)
    with contextlib.suppress(botocore.exceptions.ClientError):
        s3.create_bucket(Bucket="vault")

    def store(order):
        name = f"{order['org']}/{order['key']}"
        with psycopg.connect(dsn) as db:
            row = [order["org"], order["note"]]
            db.execute("INSERT INTO docs SELECT coalesce(max(id), 0) + 1, %s, %s FROM docs", row)
        keys.set(name, order["note"])
        s3.put_object(Bucket="vault", Key=name, Body=order["note"])

    def delete(prefix, spared=""):
        with psycopg.connect(dsn) as db:
            if spared != "rows":
                db.execute("DELETE FROM docs WHERE shop || '/' LIKE %s", [f"{prefix}%"])
        for key in keys.keys(f"{prefix}*") if spared != "keys" else ():
            keys.delete(key)
        listed = s3.list_objects_v2(Bucket="vault", Prefix=prefix).get("Contents", ())
        for one in listed if spared != "objects" else ():
            s3.delete_object(Bucket="vault", Key=one["Key"])

    adapter = doing(
        store,
        world=lambda folder: delete(""),
        delete_tenant=lambda client, tenant: delete(f"{tenant.name}/", forgotten),
    )
    with keys:
        verdicts = verdicts_of(OffboardingSuite, adapter, "outlives", "lose_nothing")

    found = failures(verdicts)
    assert all(verdict.status != "inconclusive" for verdict in verdicts)
    assert bool(found) == bool(forgotten)
    assert all("data remains" in message and place in message for message in found), found


@pytest.mark.parametrize("is_local", [False, True])
def test_a_setting_that_stays_on_a_large_pool_is_found_by_the_suite(is_local, dsn):  # noqa: F811
    with psycopg.connect(dsn) as db:
        db.execute(SECURED)
    pool = [psycopg.connect(dsn) for _ in range(20)]

    def read(order, *, sets):
        pool.append(db := pool.pop(0))
        if sets:
            db.execute(FOR_THE_SESSION.replace("false", str(is_local)), [order["org"]])
        db.execute(ALL).fetchall()
        db.commit()

    def work(order):
        read(order, sets=activity.info().activity_id == "1" or is_local)

    adapter = doing(work, tenant_of=["input:0.org", "column:shop"])
    adapter.flows = [WorksTwice]
    verdicts = verdicts_of(IsolationSuite, adapter, "one_after_another")
    for db in pool:
        db.close()

    codes = {f.code for verdict in verdicts for f in verdict.findings if f.fails}
    assert codes == (set() if is_local else {"isolation/leftover-setting"})
