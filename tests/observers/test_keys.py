"""Whose key sealed each payload."""

from dataclasses import replace

import pytest
from temporalio import converter as sdk
from temporalio.api.common.v1 import Payload
from temporalio.converter import DataConverter, PayloadCodec, WithSerializationContext

from tenantkit import Sealing, Tenant
from tests.observers.sender import Sender, found, run


class Codec(PayloadCodec, WithSerializationContext):
    def __init__(self, key_of, tenant=""):
        self.key_of, self.tenant = key_of, tenant

    def with_context(self, context):
        return Codec(self.key_of, context.workflow_id.partition("/")[0])

    async def encode(self, payloads):
        if (key := self.key_of(self.tenant)) is None:
            return list(payloads)
        metadata = {"encoding": b"sealed", "key-id": key.encode(), "version": b"2"}
        return [Payload(metadata=metadata, data=p.SerializeToString()[::-1]) for p in payloads]

    async def decode(self, payloads):
        return [Payload.FromString(p.data[::-1]) if "key-id" in p.metadata else p for p in payloads]


OWNED = Sealing(owner=lambda metadata: metadata["key-id"])
CASES = {
    "each its own": (lambda tenant: f"kms/{tenant}/v2", None, set()),
    "each its own, declared": (lambda tenant: tenant, OWNED, set()),
    "another's": (lambda tenant: "kms/north/v2", None, {"isolation/foreign-key"}),
    "a global one": (lambda tenant: "global", Sealing(), set()),
    "a global one, where each must own its": (lambda t: "global", OWNED, {"isolation/shared-key"}),
    "none for one tenant": (
        lambda t: t if t == "north" else None,
        Sealing(),
        {"isolation/unsealed"},
    ),
    "a misspelt field": (
        lambda t: t,
        Sealing(owner=lambda m: m.get("keyid")),
        {"adapter/unmatched"},
    ),
}


def storing_everything():
    if not hasattr(sdk, "ExternalStorage"):
        pytest.skip("the SDK is too old")

    class Shelf(sdk.StorageDriver):
        def name(self):
            return "shelf"

        async def store(self, context, payloads):
            return [sdk.StorageDriverClaim({"hex": p.SerializeToString().hex()}) for p in payloads]

        async def retrieve(self, context, claims):
            return [Payload.FromString(bytes.fromhex(c.claim_data["hex"])) for c in claims]

    return {"external_storage": sdk.ExternalStorage(drivers=[Shelf()], payload_size_threshold=1)}


@pytest.mark.parametrize("storage", [dict, storing_everything], ids=["inline", "stored"])
@pytest.mark.parametrize(("key_of", "sealing", "codes"), CASES.values(), ids=CASES)
async def test_keys(key_of, sealing, codes, storage):
    converter = replace(DataConverter.default, payload_codec=Codec(key_of), **storage())
    adapter = Sender(
        lambda order: None,
        client_options={"data_converter": converter},
        sealing=sealing,
        # One name begins with the other, and one id is the key's version.
        tenants=[Tenant("north", region="eu", ids=[2]), Tenant("north-2", region="us")],
    )

    kit = await run(adapter, "isolation", tenants=["north", "north-2"])

    assert {code for code, _ in found(kit.verdicts)} == codes
    assert kit.verdicts[0].examined["sealed payloads"]
