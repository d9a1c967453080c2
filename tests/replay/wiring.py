"""A codec, interceptors and a plugin such as platforms give their workers."""

import asyncio
import dataclasses
import hashlib
import os

from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from temporalio import worker
from temporalio.api.common.v1 import Payload
from temporalio.converter import DataConverter, PayloadCodec, WithSerializationContext
from temporalio.plugin import SimplePlugin

from tests.replay import knobs


class Encrypting(PayloadCodec, WithSerializationContext):
    """Its output differs on every call, and its key depends on the workflow and namespace."""

    def __init__(self, secret, scope=""):
        self.secret = secret
        self.cipher = AESGCM(hashlib.sha256(f"{secret}{scope}".encode()).digest())

    def with_context(self, context):
        return Encrypting(self.secret, f"{context.namespace}/{context.workflow_id}")

    async def encode(self, payloads):
        nonce = os.urandom(12)
        return [
            Payload(
                metadata={"encoding": b"binary/encrypted"},
                data=nonce + self.cipher.encrypt(nonce, payload.SerializeToString(), None),
            )
            for payload in payloads
        ]

    async def decode(self, payloads):
        return [
            Payload.FromString(self.cipher.decrypt(payload.data[:12], payload.data[12:], None))
            if payload.metadata.get("encoding") == b"binary/encrypted"
            else payload
            for payload in payloads
        ]


class Silent(PayloadCodec):
    """Waits for a key service that does not answer."""

    def __init__(self):
        self.answer = asyncio.Event()

    async def encode(self, payloads):
        return payloads

    async def decode(self, payloads):
        await self.answer.wait()
        return payloads


class _Outbound(worker.WorkflowOutboundInterceptor):
    def _stamp(self, input):
        convert = DataConverter.default.payload_converter.to_payload
        tenant = "globex" if knobs.CHANGE == "headers" else "acme"
        input.headers = {"tenant-id": convert(tenant), "_tracer-data": convert(next(knobs.SPANS))}
        return input

    def start_activity(self, input):
        return super().start_activity(self._stamp(input))

    async def start_child_workflow(self, input):
        return await super().start_child_workflow(self._stamp(input))

    async def signal_external_workflow(self, input):
        if knobs.CHANGE == "namespace":
            input.namespace = "elsewhere"
        return await super().signal_external_workflow(self._stamp(input))

    def continue_as_new(self, input):
        super().continue_as_new(self._stamp(input))


class _Inbound(worker.WorkflowInboundInterceptor):
    def init(self, outbound):
        super().init(_Outbound(outbound))


class Stamping(worker.Interceptor):
    def workflow_interceptor_class(self, input):
        return _Inbound


encrypted = dataclasses.replace(DataConverter.default, payload_codec=Encrypting("right"))
wrong_key = dataclasses.replace(DataConverter.default, payload_codec=Encrypting("wrong"))
plugin = SimplePlugin("encrypting", data_converter=encrypted)
