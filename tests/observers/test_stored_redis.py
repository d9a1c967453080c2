"""Redis, as redis-py uses it, against a real server."""

import json
from contextlib import suppress

import pytest
import redis
import redis.asyncio

from tenantkit import Destination, Harness
from tenantkit.runtime.controls.stores import take_inventory
from tests.observers.sender import Sender, found, run
from tests.observers.test_ways_http import using
from tests.observers.ways import assert_each_is_read, leak_through, settled
from tests.stores import PASSWORD

CLIENTS = {
    "plain": lambda url: redis.from_url(url, protocol=2),
    "decoding": lambda url: redis.from_url(url, protocol=3, decode_responses=True),
    "asyncio": lambda url: redis.asyncio.from_url(url, health_check_interval=1),
}


def on_each_client(ways):
    return {f"{c} {name}": (CLIENTS[c], way) for c in CLIENTS for name, way in ways.items()}


def piped(queue, **options):
    return lambda client, *given: queue(client.pipeline(**options), *given).execute()


WRITES = {
    "set": lambda r, note: r.set("k", note),
    "pipeline": piped(lambda p, note: p.get("a").set("k", note), transaction=False),
    "transaction": piped(lambda p, note: p.incr("a").set("k", note)),
    "script": lambda r, note: r.eval("redis.call('set', KEYS[1], ARGV[1])", 1, "k", note),
}
READS = {
    "get": lambda r: r.get("text"),
    "mget": lambda r: r.mget("none", "text"),
    "hgetall": lambda r: r.hgetall("hash"),
    "pop": lambda r: r.blpop(["none", "list"], 1),
    "scan": lambda r: r.scan(match="north*", count=99),
    "pipeline": piped(lambda p: p.lpop("text").get("text"), transaction=False),
    "transaction": piped(lambda p: p.get("none").get("text")),
}


async def test_each_way_to_write_is_read(redis_url):
    async def attempt(way, note):
        await using(way[0](redis_url), lambda client: way[1](client, note))
        with redis.from_url(redis_url) as client:
            return client.strlen("k") == len(note) and client.delete("k") == 1

    await assert_each_is_read(on_each_client(WRITES), attempt, "redis://127.0.0.1:")


async def test_each_reply_is_searched(redis_url):
    async def attempt(way, note):
        with redis.from_url(redis_url) as client:
            client.mset({"text": note, "north:1": 1})
            client.hset("hash", "field", note)
            client.rpush("list", note)
        with suppress(redis.ResponseError):  # One pipeline pops from a string.
            await using(way[0](redis_url), way[1])

    ways = on_each_client(READS)
    _, outcomes = await leak_through(ways, attempt)

    assert {
        name: (error, [item.owner for call in calls for item in call.read])
        for name, (error, calls) in outcomes.items()
    } == {name: (None, ["north"]) for name in ways}


@pytest.mark.parametrize("client", ["plain", "asyncio"])
async def test_a_lock_needs_the_tenant_in_its_name(client, redis_url):
    async def send(order):
        async def work(store):
            for name in ("export", f"export:{order['org']}", "declared"):
                lock = store.lock(name, timeout=60)
                assert await settled(lock.acquire())
                await settled(lock.release())
            await settled(store.incr("exports"))
            await settled(store.hset("totals", order["org"], 1))

        await using(CLIENTS[client](redis_url), work)

    shared = Destination("redis://*/0/declared", shared=True)
    kit = await run(Sender(send, shared), "isolation")

    [finding] = kit.verdicts[0].findings
    assert (finding.code, finding.severity) == ("isolation/id-collision", "violation")
    assert len({call.destination for call in kit.trace.outside_calls}) == 1


async def test_a_subscriber_that_is_sent_another_tenants_data(redis_url):
    def send(order):
        with redis.from_url(redis_url) as client, client.pubsub() as listener:
            listener.subscribe("news")
            listener.get_message(timeout=60)
            client.publish("news", order["note"])
            listener.get_message(timeout=60)

    kit = await run(Sender(send), "isolation", tenants=["north"])

    heard = [(c.operation, i.canaries) for c in kit.trace.outside_calls for i in c.read]
    assert (heard[-1], found(kit.verdicts)) == (("MESSAGE", ("north",)), set())


async def test_a_database_is_listed_and_left_as_it_was(redis_url, tmp_path):
    async def send(order):
        async with redis.asyncio.from_url(redis_url) as store:
            await store.set("a", "a secret value")
            await store.rpush("b", order["note"])
            await store.xadd("c", {"note": order["note"]})

    with redis.from_url(redis_url) as client:
        client.hset("d", mapping={"south": 1, "job": json.dumps({"org": "north"})})
        client.sadd("e", "south")
        client.zadd("f", {"south": 1})
        async with Harness(Sender(send)) as kit:
            await (await kit.start("north")).result()
            changes = client.info()["rdb_changes_since_last_save"]
            await take_inventory(kit)
        assert client.info()["rdb_changes_since_last_save"] == changes

    [held] = [one for one in kit.trace.inventories if one.store.startswith("redis:")]
    assert [(item.owner, item.basis) for item in held.items] == [
        ("north", "writer"),
        *[("north", "canary")] * 2,
        ("north", "field"),
        *[("south", "key")] * 3,
    ]
    assert len(kit.trace.outside_calls) == 3
    assert not [text for text in (PASSWORD, "a secret value") if text in repr(kit.trace)]
