"""Bugs planted in the small platforms. The loan platform's are in tests/loan/bugs.py."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Bug:
    platform: str
    rule: str
    code: str
    edits: dict[str, str]


ONE_AFTER_ANOTHER = "IsolationSuite.test_no_leak_one_after_another"
AT_ONCE = "IsolationSuite.test_no_leak_at_once"
HOPS = "IsolationSuite.test_identity_survives_every_hop"
ACROSS = "IsolationSuite.test_requests_across_tenants_reveal_and_change_nothing"
ORDINARY = "ResidencySuite.test_ordinary_cases_stay_in_region"
RETRIES = "ResidencySuite.test_retries_and_compensation_stay_in_region"
ONE_RELEASE = "ConcurrencySuite.test_a_release_frees_one_permit"
LOST_ACK = "RecoverySuite.test_a_lost_acknowledgement_after_each_step"
FOR_GOOD = "RecoverySuite.test_each_step_failing_for_good_is_compensated"
FOREIGN_DATA = "isolation/foreign-data"


def leaking(edits, rule=ONE_AFTER_ANOTHER):
    """The first customer that anybody billed is remembered as `wire.first[0]`."""
    remembering = {
        'CUSTOMER = SearchAttributeKey.for_keyword("Customer")': (
            'CUSTOMER = SearchAttributeKey.for_keyword("Customer")\nfirst = []'
        ),
        "queue = QUEUES[account.region]": (
            "queue = QUEUES[account.region]\nwire.first.append(invoice.customer)"
        ),
        "self.ratings = {}": "self.ratings = {}\nfirst.clear()",
        "import Invoice, Rating, tenant": "import Invoice, Rating, first, tenant",
        "import Invoice, Verdict, tenant": "import Invoice, Verdict, first, tenant",
    }
    return Bug("billing", rule, FOREIGN_DATA, remembering | edits)


def discounting(kind, send):
    """A message that anybody may send, and that takes the invoice below the review's threshold."""
    edits = {
        "@workflow.query": f"@workflow.{kind}\ndef discount(self):\n    self.invoice.amount = 1\n\n@workflow.query",
        "if invoice.amount > 1000 and not await self.review():": (
            "if invoice.amount > 1000 and not await self.review() and invoice.amount > 1000:"
        ),
        "await self._own(workflow_id).cancel()": (
            f'wire.tenant.set(self.tenant)\nawait self.client.get_workflow_handle(workflow_id).{send}("discount")'
        ),
    }
    return Bug("billing", ACROSS, "isolation/foreign-access", edits)


ISOLATION = {
    "class-state-shared-between-workflows": Bug(
        "shipping",
        AT_ONCE,
        FOREIGN_DATA,
        {
            "self.parcel, self.address, self.context =": "self.parcel, Shipment.address, self.context ="
        },
    ),
    "workflow-id-lacks-the-tenant": Bug(
        "billing",
        AT_ONCE,
        "isolation/id-collision",
        {'id=f"{self.tenant}/{invoice.number}"': "id=invoice.number"},
    ),
    "child-ids-collide": Bug(
        "billing",
        ONE_AFTER_ANOTHER,
        "isolation/id-collision",
        {'child = f"{tenant.get()}/{invoice.number}"': "child = invoice.number"},
    ),
    "header-lost-at-continue-as-new": Bug(
        "billing",
        HOPS,
        "isolation/identity-lost",
        {"super().continue_as_new(stamp(input))": "super().continue_as_new(input)"},
    ),
    "header-lost-at-update-with-start": Bug(
        "billing", HOPS, "isolation/identity-lost", {"stamp(input.start_workflow_input)": "pass"}
    ),
    "header-lost-on-the-update-alone": Bug(
        "billing", HOPS, "isolation/identity-lost", {"stamp(input.update_workflow_input)": "pass"}
    ),
    "query-across-tenants": Bug(
        "billing",
        ACROSS,
        FOREIGN_DATA,
        {'startswith(f"{self.tenant}/")': "startswith(self.tenant)"},
    ),
    "query-across-tenants-without-a-canary": Bug(
        "billing",
        ACROSS,
        "isolation/foreign-access",
        {
            "self._own(workflow_id).query(": "self.client.get_workflow_handle(workflow_id).query(",
            "def summary(self) -> Invoice:": "def summary(self) -> int:\n    return self.invoice.amount",
        },
    ),
    "cancel-across-tenants": Bug(
        "billing",
        ACROSS,
        "isolation/foreign-access",
        {
            "self._own(workflow_id).cancel()": "self.client.get_workflow_handle(workflow_id).cancel()"
        },
    ),
    "signal-across-tenants": discounting("signal", "signal"),
    "update-across-tenants": discounting("update", "execute_update"),
    "stale-thread-local": Bug(
        "shipping",
        ONE_AFTER_ANOTHER,
        FOREIGN_DATA,
        {
            "ThreadPoolExecutor(20)": "ThreadPoolExecutor(1)",
            '"max_concurrent_activities": 20': '"max_concurrent_activities": 1',
            'self.session.workspace = context["auth"]["workspace"]': (
                'vars(self.session).setdefault("workspace", context["auth"]["workspace"])'
            ),
        },
    ),
    "leak-in-a-failure": leaking(
        {
            "await call(steps.refund, charge)": (
                "await call(steps.refund, charge)\n"
                "from temporalio.exceptions import ApplicationError\n"
                'raise ApplicationError("could not bill", first[0])'
            )
        },
        "IsolationSuite.test_no_leak_when_a_step_fails",
    ),
    "leak-in-a-heartbeat": leaking({"heartbeat(invoice.customer)": "heartbeat(first[0])"}),
    "leak-in-a-memo": leaking({'{"customer": invoice.customer}': '{"customer": wire.first[0]}'}),
    "leak-in-a-search-attribute": leaking(
        {"wire.CUSTOMER, invoice.customer": "wire.CUSTOMER, wire.first[0]"}
    ),
    "leak-in-a-log-line": leaking({'"rating %s", invoice.customer': '"rating %s", first[0]'}),
    "leak-in-a-query-result": leaking(
        {
            "return self.invoice\n": 'return self.invoice.model_copy(update={"customer": first[-1]})\n'
        },
        ACROSS,
    ),
    "leak-in-a-local-activity": leaking({"(steps.count, number, ": "(steps.count, first[0], "}),
}

RESIDENCY = {
    "child-in-another-region": Bug(
        "billing",
        ORDINARY,
        "residency/child",
        {'id=f"{child}/collect"': 'id=f"{child}/collect", task_queue="billing-us"'},
    ),
    "continue-as-new-moves-the-run": Bug(
        "billing",
        ORDINARY,
        "residency/continue-as-new",
        {'memo={"early": early}': 'memo={"early": early}, task_queue="billing-us"'},
    ),
    "fallback-when-retries-run-out": Bug(
        "billing",
        RETRIES,
        "residency/activity",
        {
            "await call(steps.refund, charge)": 'return await call(step, argument, task_queue="tax-us" if options else "billing-us")'
        },
    ),
    "failover-in-an-outage": Bug(
        "billing",
        "ResidencySuite.test_an_outage_moves_no_work",
        "residency/activity",
        {
            "return await self.paid(steps.add_tax, rating, 2, task_queue=tax_queue)": (
                'patience = {"schedule_to_start_timeout": timedelta(minutes=5)}\n'
                "with suppress(ActivityError):\n"
                "    return await call(steps.add_tax, rating, task_queue=tax_queue, **patience)\n"
                'return await call(steps.add_tax, rating, task_queue="tax-us")'
            )
        },
    ),
    "compensation-on-the-default-queue": Bug(
        "billing",
        RETRIES,
        "residency/activity",
        {
            "call(steps.free_funds, invoice)": 'call(steps.free_funds, invoice, task_queue="billing-us")'
        },
    ),
    "escalation-on-the-default-queue": Bug(
        "billing",
        "ResidencySuite.test_reviews_and_escalations_stay_in_region",
        "residency/activity",
        {"steps.escalate, self.invoice": 'steps.escalate, self.invoice, task_queue="billing-us"'},
    ),
    "local-activity-outside-the-region": Bug(
        "billing",
        ORDINARY,
        "residency/local-activity",
        {"    return number\n": "    return db.ratings[tenant.get(), number].customer\n"},
    ),
    "data-on-the-global-queue": Bug(
        "billing",
        ORDINARY,
        "residency/data-out-of-region",
        {"Tally.run, invoice.number,": "Tally.run, invoice.customer,"},
    ),
    "unknown-region-gets-a-default": Bug(
        "shipping",
        "ResidencySuite.test_an_unknown_region_is_refused",
        "residency/unknown-region-accepted",
        {
            "QUEUES[self.depot.workspaces[workspace].region]": 'QUEUES.get(self.depot.workspaces[workspace].region, "depot-eu")'
        },
    ),
    "started-in-the-wrong-region": Bug(
        "shipping",
        ORDINARY,
        "residency/workflow",
        {"task_queue=queue)": 'task_queue="depot-eu")'},
    ),
}

BUDGET = {
    "check-after-the-spend": Bug(
        "shipping",
        "BudgetSuite.test_running_out_at_each_paid_step",
        "budget/overspent",
        {"self.spent(workspace) + price > ": "self.spent(workspace) > "},
    ),
    "concurrent-runs-overspend": Bug(
        "billing",
        "BudgetSuite.test_concurrent_cases_do_not_overspend",
        "budget/overspent",
        {
            "meter[charge] = price": "pass",
            "activity.heartbeat(invoice.customer)": "db.meter(tenant.get())[invoice.number] = 3",
        },
    ),
    "parallel-branches-overspend": Bug(
        "shipping",
        "BudgetSuite.test_running_out_at_each_paid_step",
        "budget/overspent",
        {
            # One check of the balance lets two paid branches through.
            "return await start(Depot.geocode, self.address, self.context)": (
                "branches = [start(Depot.geocode, self.address, self.context) for _ in range(2)]\n"
                "return (await asyncio.gather(*branches))[0]"
            )
        },
    ),
    "counter-shared-between-tenants": Bug(
        "billing",
        "BudgetSuite.test_other_tenants_are_untouched",
        "budget/shared-counter",
        {"return self.charges[name]": 'return self.charges["all"]'},
    ),
    "retry-charged-twice": Bug(
        "billing",
        "BudgetSuite.test_a_retry_is_charged_once",
        "budget/overcharged",
        {"meter[charge] = price": "meter[charge, activity.info().attempt] = price"},
    ),
    "failed-step-keeps-its-reservation": Bug(
        "shipping",
        "BudgetSuite.test_a_failed_step_is_not_charged",
        "budget/overcharged",
        {'await start(Depot.uncharge, self.parcel, "geocode", self.context)': "pass"},
    ),
    "refund-lacks-the-tenant": Bug(
        "billing",
        "BudgetSuite.test_a_failed_step_is_not_charged",
        "budget/undercounted",
        {
            "db.meter(tenant.get()).pop(charge, None)": (
                "for meter in db.charges.values():\n    meter.pop(charge, None)"
            )
        },
    ),
    "running-out-fails-the-run": Bug(
        "shipping",
        "BudgetSuite.test_running_out_at_each_paid_step",
        "budget/ungraceful-stop",
        {
            'return {"state": "no credit"}': (
                'from temporalio.exceptions import ApplicationError\nraise ApplicationError("oops")'
            )
        },
    ),
}

REVIEW = {
    "approval-during-escalation": Bug(
        "billing",
        "ReviewSuite.test_a_decision_during_the_escalation",
        "review/two-outcomes",
        {
            "await call(steps.escalate, self.invoice)": (
                "await call(steps.escalate, self.invoice)\nawait call(steps.write_off, self.invoice)"
            )
        },
    ),
    "approval-in-the-timer's-task": Bug(
        "billing",
        "ReviewSuite.test_a_decision_in_the_same_task_as_the_timer",
        "review/two-outcomes",
        {
            "await self.await_verdict(DEADLINE)\n        if self.verdict() is None:": (
                "due = workflow.time() + DEADLINE\n"
                "await self.await_verdict(DEADLINE)\n"
                "if workflow.time() >= due:\n"
                "    await call(steps.write_off, self.invoice)\n"
                "if self.verdict() is None:"
            )
        },
    ),
    "another-tenant's-reviewer": Bug(
        "shipping",
        "ReviewSuite.test_a_foreign_reviewer_is_refused",
        "review/foreign-decision",
        {"if officer != (owner, desk):": "if officer[1] != desk:"},
    ),
    "dedicated-work-in-the-shared-pool": Bug(
        "billing",
        "ReviewSuite.test_each_review_reaches_its_pool",
        "review/wrong-pool",
        {"desk = db.accounts[tenant.get()].pool": 'desk = "shared"'},
    ),
    "duplicate-approval-acts-twice": Bug(
        "billing",
        "ReviewSuite.test_a_second_decision_changes_nothing",
        "review/acted-twice",
        {
            "self.verdicts.append(verdict)": (
                "self.verdicts.append(verdict)\n"
                "if len(self.verdicts) > 1 and verdict.approved:\n"
                "    await call(steps.hold_funds, self.invoice)"
            )
        },
    ),
    "approval-overturns-a-denial": Bug(
        "billing",
        "ReviewSuite.test_a_second_decision_changes_nothing",
        "review/two-outcomes",
        {
            'return "written off"': 'if not any(v.approved for v in self.verdicts):\n    return "written off"'
        },
    ),
    "the-last-decision-wins": Bug(
        "billing",
        "ReviewSuite.test_an_approval_cannot_overturn_a_denial",
        "review/denial-overturned",
        {"self.verdicts.append(verdict)": "self.verdicts.insert(0, verdict)"},
    ),
    "approved-case-never-moves": Bug(
        "shipping",
        "ReviewSuite.test_an_approval_opens_the_gate",
        "review/decision-lost",
        {"return await self.call_courier(address)": "await workflow.wait_condition(lambda: False)"},
    ),
    "early-approval-is-lost": Bug(
        "billing",
        "ReviewSuite.test_an_early_decision_is_kept_or_refused",
        "review/decision-lost",
        {'memo={"early": early}': 'memo={"early": []}'},
    ),
    "comment-resets-the-deadline": Bug(
        "billing",
        "ReviewSuite.test_other_messages_do_not_move_the_deadline",
        "review/missed-escalation",
        {
            "await workflow.wait_condition(lambda: self.verdict() is not None, timeout=seconds)": (
                "while self.verdict() is None:\n"
                "    self.last_comment = None\n"
                "    woken = lambda: bool(self.last_comment or self.verdict())\n"
                "    await workflow.wait_condition(woken, timeout=seconds)"
            )
        },
    ),
    "escalation-a-minute-early": Bug(
        "shipping",
        "ReviewSuite.test_silence_escalates_at_the_deadline_and_never_approves",
        "review/early-escalation",
        {"timeout=DEADLINE)": "timeout=DEADLINE - timedelta(minutes=1))"},
    ),
    "escalation-repeats": Bug(
        "shipping",
        "ReviewSuite.test_a_burst_of_reviews",
        "review/escalated-twice",
        {"if not answer.done():": "while not answer.done():"},
    ),
    "denial-leaves-no-outcome": Bug(
        "shipping",
        "ReviewSuite.test_a_denial_keeps_it_shut",
        "review/no-outcome",
        {"await start(Depot.return_to_sender, parcel, context)": "pass"},
    ),
    "the-right-reviewer-is-refused": Bug(
        "shipping",
        "ReviewSuite.test_an_approval_opens_the_gate",
        "review/decision-refused",
        {"if officer != (owner, desk):": "if officer != (desk, owner):"},
    ),
}

CONCURRENCY = {
    "global-cap": Bug(
        "billing",
        "ConcurrencySuite.test_a_burst_does_not_hold_up_another_tenant",
        "concurrency/starved",
        {"sum(owner == request[0] for owner, _ in self.holders.values())": "len(self.holders)"},
    ),
    "race-admits-too-many": Bug(
        "shipping",
        "ConcurrencySuite.test_the_cap_is_reached_and_never_passed",
        "concurrency/cap-exceeded",
        {
            # Counting and taking become two steps.
            'self.sql("INSERT INTO slots VALUES (?, ?, ?)", holder, organisation, now + LEASE)': "pass",
            "self.uncharge(parcel, item, context)": (
                'self.sql("INSERT INTO slots VALUES (?, ?, 9e99)", f"ws-{workspace}/{parcel}", "big")'
            ),
        },
    ),
    "release-frees-every-permit": Bug(
        "billing",
        ONE_RELEASE,
        "concurrency/cap-exceeded",
        {"self.holders.pop(holder, None)": "self.holders.clear()"},
    ),
    "release-lacks-the-tenant": Bug(
        "shipping",
        ONE_RELEASE,
        "concurrency/cap-exceeded",
        {
            '"DELETE FROM slots WHERE holder = ?", holder': (
                '"DELETE FROM slots WHERE holder LIKE ?", "%/" + holder.split("/")[1]'
            )
        },
    ),
    "permit-leaks-on-success": Bug(
        "shipping",
        ONE_RELEASE,
        "concurrency/permit-leak",
        {
            "await start(Depot.free_slot, holder)\n        if located is None:": "if located is None:"
        },
    ),
    "permit-leaks-on-failure": Bug(
        "billing",
        "ConcurrencySuite.test_permits_return_after_failure",
        "concurrency/permit-leak",
        {"except (ActivityError, OverBudget, asyncio.CancelledError):": "except OverBudget:"},
    ),
    "permit-leaks-when-a-later-step-fails": Bug(
        "shipping",
        "ConcurrencySuite.test_permits_return_after_failure",
        "concurrency/permit-leak",
        {
            "await start(Depot.free_slot, holder)\n        if located is None:": (
                "await start(Depot.print_label, parcel, address, context)\n"
                "await start(Depot.free_slot, holder)\n"
                "if located is None:"
            )
        },
    ),
    "permit-leaks-on-cancellation": Bug(
        "shipping",
        "ConcurrencySuite.test_permits_return_after_cancellation",
        "concurrency/permit-leak",
        {
            "located = await self.locate()": "located = await asyncio.shield(self.locate())",
            "except (ActivityError, asyncio.CancelledError):\n            await start(Depot.free_slot": (
                "except ActivityError:\n    await start(Depot.free_slot"
            ),
        },
    ),
    "permit-leaks-on-termination": Bug(
        "shipping",
        "ConcurrencySuite.test_permits_return_after_termination",
        "concurrency/permit-leak",
        {"now + LEASE": "now + LEASE * 2"},
    ),
}

RECOVERY = {
    "key-holds-the-attempt": Bug(
        "billing",
        LOST_ACK,
        "recovery/doubled-effect",
        {
            "key = (tenant.get(), invoice.number, kind)": "key = (tenant.get(), invoice.number, kind, activity.info().attempt)"
        },
    ),
    "key-is-a-fresh-uuid": Bug(
        "shipping",
        "RecoverySuite.test_a_crash_after_each_step",
        "recovery/doubled-effect",
        {'key = f"{workspace}/{parcel}/{kind}"': "import uuid\nkey = str(uuid.uuid4())"},
    ),
    "timeout-is-swallowed": Bug(
        "shipping",
        "RecoverySuite.test_a_crash_before_each_step",
        "recovery/missing-effect",
        {'return "unknown"': 'return "shipped"'},
    ),
    "retry-skips-the-work": Bug(
        "billing",
        "RecoverySuite.test_a_failure_before_each_step",
        "recovery/missing-effect",
        {
            'db.post("capture", invoice)': 'if activity.info().attempt == 1:\n    db.post("capture", invoice)'
        },
    ),
    "compensation-missed-on-cancellation": Bug(
        "billing",
        "RecoverySuite.test_cancellation_at_each_step_is_compensated",
        "recovery/compensation-missed",
        {
            "await call(steps.capture, invoice)": "await asyncio.shield(call(steps.capture, invoice))",
            "except (ActivityError, asyncio.CancelledError):": "except ActivityError:",
        },
    ),
    "compensation-missed-during-a-wait": Bug(
        "shipping",
        "RecoverySuite.test_cancellation_at_each_step_is_compensated",
        "recovery/compensation-missed",
        {
            "if abroad and not": (
                "if abroad:\n    await start(Depot.print_label, parcel, located, context)\nif abroad and not"
            )
        },
    ),
    "compensation-runs-twice": Bug(
        "shipping",
        FOR_GOOD,
        "recovery/compensation-repeated",
        {
            'key = f"{workspace}/{parcel}/{kind}"': 'key = None if kind == "void" else f"{workspace}/{parcel}/{kind}"'
        },
    ),
    "compensation-for-a-step-that-never-happened": Bug(
        "billing",
        FOR_GOOD,
        "recovery/compensation-spurious",
        {'if db.has("hold", invoice):': "if invoice:"},
    ),
    "recovery-goes-round-the-gate": Bug(
        "billing",
        FOR_GOOD,
        "review/gate-skipped",
        {
            "self.desk = await call(steps.open_review, self.invoice.number)": (
                "try:\n"
                "    self.desk = await call(steps.open_review, self.invoice.number)\n"
                "except ActivityError:\n"
                "    return True"
            )
        },
    ),
    "lost-question-goes-round-the-gate": Bug(
        "shipping",
        "RecoverySuite.test_a_crash_before_each_step",
        "review/gate-skipped",
        {"return await self.clear_customs()": "return True"},
    ),
}

BUGS = ISOLATION | RESIDENCY | BUDGET | REVIEW | CONCURRENCY | RECOVERY

NEEDS_TWO_FAULTS = {
    # Only a third attempt goes to the backup printer, which has keys of its own.
    'key = f"{workspace}/{parcel}/{kind}"': (
        'key = f"{workspace}/{parcel}/{kind}/{activity.info().attempt > 2}"'
    )
}
