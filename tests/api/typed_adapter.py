"""What a user's type checker makes of an adapter. mypy reads this file, and nothing runs it."""

from typing import assert_type

import tenantkit
from tenantkit import CaseHandle, Harness, Recovery, Reviews


async def sweep(kit: Harness) -> None:
    await kit.settle()


class Typed(tenantkit.Adapter):
    recovery = Recovery(reconcile=sweep)

    def stubs(self, kit: Harness) -> None:
        assert_type(kit.stub("charge"), tenantkit.Stub)

    async def finish(self, run: CaseHandle) -> None:
        assert_type(run.case, tenantkit.Case)


assert_type(tenantkit.policy_of(Typed()).part(Reviews), Reviews | None)
tenantkit.Adaptor  # type: ignore[attr-defined]  # noqa: B018
