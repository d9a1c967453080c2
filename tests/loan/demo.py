"""What `tenantkit demo` runs: a day at the loan platform, or one rule against a planted bug."""

from datetime import timedelta

import tenantkit
from tests.loan.adapter import LoanPlatform


async def tour(settings, say):
    """Three tenants, two reviews and a budget that runs out. Gives the verdicts and the traces."""
    checks = ["isolation", "residency", "budget", "review", "replay"]
    kit = tenantkit.Harness(LoanPlatform(), checks=checks, settings=settings)
    try:
        async with kit:
            await _day_at_the_platform(kit, say)
    except tenantkit.Stuck as stuck:
        return list(stuck.verdicts), [kit.trace]
    except tenantkit.CheckFailed:
        pass  # The verdicts say why.
    return list(kit.verdicts), [kit.trace]


async def _day_at_the_platform(kit, say):
    for tenant in kit.adapter.tenants:
        say(f"{tenant.name:<8} {tenant.tier} tenant in {tenant.region}, budget {tenant.budget}")
    ignored = await kit.start("acme", review=True)
    answered = await kit.start("globex", review=True)
    loans = [ignored, answered, await kit.start("acme"), await kit.start("initech")]
    await loans[-1].result()
    loans.append(await kit.start("initech"))
    for loan in (ignored, answered):
        await loan.reaches_review()
        say(f"{loan.workflow_id} waits for a reviewer in {await loan.pool()}")

    refusal = await answered.decide(True, tenant="acme")
    say(f"acme's reviewer tries to approve {answered.workflow_id}: {refusal or 'accepted'}")
    await answered.decide(False)
    await kit.advance(timedelta(hours=48))
    say(f"48 hours pass: {ignored.workflow_id} is {await ignored.query('stage')}")
    await ignored.decide(True)
    for loan in loans:
        result = await loan.result()
        say(f"{loan.workflow_id} ends {result.outcome}: {result.reason}")


def hunt(bug, settings):
    """Run the unchanged, generic rule that catches this bug. Gives the verdicts and the traces."""
    suite = getattr(tenantkit, bug.suite)()
    suite.adapter = LoanPlatform()
    return suite.examine(bug.rule, settings)
