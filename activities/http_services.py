"""Clients of the services that are reached over HTTP: the regions' models, and webhooks."""

import asyncio
import json
from collections.abc import Mapping
from contextlib import closing
from dataclasses import asdict
from http.client import HTTPConnection, HTTPSConnection
from typing import Any
from urllib.parse import urlsplit

from workflows.models import Compliance, ComplianceRequest, LoanApplication

_TIMEOUT_SECONDS = 30


class HttpModels:
    def __init__(self, endpoints: Mapping[str, str]) -> None:
        self.endpoints = endpoints

    async def assess(self, region: str, request: ComplianceRequest) -> Compliance:
        key = _key(request.application, "assessment")
        return Compliance(**await _post(f"{self.endpoints[region]}/assess", asdict(request), key))


class Webhooks:
    def __init__(self, urls: Mapping[str, str]) -> None:
        self.urls = urls

    async def send(self, application: LoanApplication, event: str) -> None:
        """A tenant with no webhook gets nothing."""
        url = self.urls.get(application.tenant_id)
        if url is not None:
            body = {"event": event, "applicant": application.applicant.name}
            await _post(url, body, _key(application, event))


def _key(application: LoanApplication, what: str) -> str:
    return f"{application.tenant_id}/{application.application_id}/{what}"


async def _post(url: str, body: object, key: str) -> Any:
    def post() -> Any:
        parts = urlsplit(url)
        kind = HTTPSConnection if parts.scheme == "https" else HTTPConnection
        with closing(kind(parts.netloc, timeout=_TIMEOUT_SECONDS)) as connection:
            headers = {"Content-Type": "application/json", "Idempotency-Key": key}
            connection.request("POST", parts.path, json.dumps(body).encode(), headers)
            response = connection.getresponse()
            if response.status != 200:
                raise ConnectionError(f"{parts.netloc} answered {response.status}")
            return json.load(response)

    return await asyncio.to_thread(post)
