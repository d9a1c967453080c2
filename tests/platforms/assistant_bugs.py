"""Bugs planted in the assistant."""

from tests.platforms.bugs import Bug

ROLLS_OVER = "workflow.continue_as_new(state)"
TAKES_A_NOTE = "await self.to_its_end(self.handle(state.inbox.pop(0)))"
PERIOD = "return now.timestamp() // PERIOD.total_seconds()"
REFILL = "BudgetSuite.test_the_budget_is_refilled_on_time"
CONTENT = "ReviewSuite.test_what_runs_is_what_was_approved"
KEYS = "FairnessSuite.test_every_task_has_its_tenants_key"
NO_FAIRNESS_KEY = {"priority=Priority(fairness_key=self.org),": ""}
SHORT_TURNS = {"answer = await self.think(job, note)": 'answer = "noted"'}


def bug(rule, code, edits):
    return Bug("assistant", rule, code, edits)


SUSPENSION = {
    "suspension-missed-after-a-review": bug(
        "SuspensionSuite.test_open_cases_start_no_more_work",
        "suspension/work-continued",
        {"steps.refuse_if_suspended(ctx.deps)": "pass"},
    ),
    "suspension-stops-nothing": bug(
        "SuspensionSuite.test_new_cases_are_refused",
        "suspension/work-continued",
        {'from suspended where org = ?", org) > 0': 'from suspended where org = ?", org) > 1'},
    ),
    "suspension-matches-by-prefix": bug(
        "SuspensionSuite.test_other_tenants_go_on",
        "suspension/others-stopped",
        {"from suspended where org = ?": "from suspended where ? like org || '%'"},
    ),
}

MESSAGES = {
    "inbox-left-behind": bug(
        "MessageSuite.test_continue_as_new_at_each_turn",
        "message/lost",
        {ROLLS_OVER: f"state.inbox = []\n{ROLLS_OVER}"},
    ),
    "inbox-copied-before-the-last-await": bug(
        "MessageSuite.test_a_message_during_the_rollover",
        "message/lost",
        {
            TAKES_A_NOTE: f"waiting = state.inbox[1:]\n{TAKES_A_NOTE}",
            ROLLS_OVER: f"state.inbox = waiting\n{ROLLS_OVER}",
        },
    ),
    "inbox-sorted-by-id": bug(
        "MessageSuite.test_continue_as_new_at_each_turn",
        "message/reordered",
        {ROLLS_OVER: f"state.inbox.sort(key=lambda note: note.id)\n{ROLLS_OVER}"},
    ),
    "seen-ids-left-behind": bug(
        "MessageSuite.test_a_message_on_both_sides_of_a_rollover",
        "message/handled-twice",
        {ROLLS_OVER: f"state.seen = []\n{ROLLS_OVER}"},
    ),
    "ids-never-compared": bug(
        "MessageSuite.test_a_message_that_is_delivered_twice",
        "message/handled-twice",
        {"if note.id not in self.state.seen:": "if note.id not in self.state.answers:"},
    ),
    "newest-message-first": bug(
        "MessageSuite.test_a_burst", "message/reordered", {"inbox.pop(0)": "inbox.pop()"}
    ),
    "reply-repeated-after-a-crash": bug(
        "MessageSuite.test_crashes",
        "message/handled-twice",
        {'/{info.activity_id}"': '/{info.activity_id}/{info.attempt}"'},
    ),
    "handler-cut-off": bug(
        "MessageSuite.test_continue_as_new_at_each_turn",
        "message/handler-cut-off",
        {
            "def say(self, note: Note)": "async def say(self, note: Note)",
            "self.state.inbox.append(note)": "self.state.inbox.append(note)\nawait workflow.sleep(60)",
            "await workflow.wait_condition(workflow.all_handlers_finished)": "pass",
        },
    ),
    "signal-that-nothing-takes": bug(
        "MessageSuite.test_continue_as_new_at_each_turn",
        "message/dropped-signal",
        {'start_signal="say"': 'start_signal="say" if not note_id.endswith("003") else "tell"'},
    ),
}

BUDGET = {
    "period-never-ends": bug(REFILL, "budget/never-refilled", {PERIOD: "return 0"}),
    "period-ends-each-hour": bug(
        REFILL, "budget/refilled-early", {PERIOD: "return now.timestamp() // 3600"}
    ),
    "output-tokens-are-free": bug(
        "BudgetSuite.test_just_under_at_and_over_the_limit",
        "budget/undercounted",
        {" + response.usage.output_tokens": ""},
    ),
    "settled-again-on-a-retry": bug(
        "BudgetSuite.test_a_retry_is_charged_once",
        "budget/overcharged",
        {"settle(job.org, key, tokens)": "settle(job.org, key, tokens * activity.info().attempt)"},
    ),
    "nothing-is-reserved": bug(
        "BudgetSuite.test_running_out_at_each_paid_step",
        "budget/overspent",
        {"MOST_TOKENS = 200": "MOST_TOKENS = 1"},
    ),
}

REVIEW = {
    "requester-approves": bug(
        "ReviewSuite.test_the_requester_cannot_approve",
        "review/self-approved",
        {" or ruling.reviewer == request.author": ""},
    ),
    "approval-names-no-version": bug(
        CONTENT, "review/content-changed", {"if ruling.version != request.version:": "if False:"}
    ),
    "amended-once-approved": bug(
        CONTENT,
        "review/content-changed",
        {"amended = self.open_request()": "amended = self.request"},
    ),
    "huge-refund-skips-the-review": bug(
        "ReviewSuite.test_no_size_goes_round_the_review",
        "review/gate-skipped",
        {"if request.amount > NEEDS_REVIEW and": "if 250_000 != request.amount > NEEDS_REVIEW and"},
    ),
    "escalated-review-approves-itself": bug(
        "ReviewSuite.test_silence_escalates_at_the_deadline_and_never_approves",
        "review/gate-skipped",
        {"return request.approved": "return request.approved is not False"},
    ),
    "expiry-restarts-at-the-escalation": bug(
        "ReviewSuite.test_a_review_expires_on_time",
        "review/approved-after-expiry",
        {"wait(opened + EXPIRY)": "wait(workflow.now() + EXPIRY)"},
    ),
    "unanswered-review-stays-open": bug(
        "ReviewSuite.test_silence_escalates_at_the_deadline_and_never_approves",
        "review/missed-expiry",
        {"wait(opened + EXPIRY)": "wait(opened + 2 * EXPIRY)"},
    ),
    "expiry-comes-early": bug(
        "ReviewSuite.test_a_review_expires_on_time",
        "review/early-expiry",
        {"wait(opened + EXPIRY)": "wait(opened + EXPIRY - DEADLINE)"},
    ),
}

LIMITS = {
    "huge-refund-goes-to-head-office": bug(
        "ResidencySuite.test_every_size_stays_in_region",
        "residency/activity",
        {
            "[call] = result.output.approvals": (
                "[call] = result.output.approvals\n"
                'if call.args["amount"] > 250_000:\n'
                '    await workflow.execute_activity(steps.free_slot, job, task_queue="chat-us", start_to_close_timeout=EXPIRY)'
            )
        },
    ),
    "one-window-for-all-tenants": bug(
        "RateLimitSuite.test_one_tenant_does_not_slow_another",
        "rate/shared-limit",
        {"from calls where org = ? and": "from calls where ? != '' and"},
    ),
    "retries-take-no-slot": bug(
        "RateLimitSuite.test_retries_count",
        "rate/exceeded",
        {
            '.endswith("model_request"):': '.endswith("model_request") and activity.info().attempt == 1:'
        },
    ),
    "no-fairness-key": bug(KEYS, "fairness/no-key", NO_FAIRNESS_KEY),
    "fairness-by-region": bug(
        KEYS, "fairness/shared-key", {"fairness_key=self.org": "fairness_key=region"}
    ),
    "fairness-by-conversation": bug(
        KEYS, "fairness/many-keys", {"fairness_key=self.org": "fairness_key=self.chat(chat).id"}
    ),
}

ASSISTANT_BUGS = SUSPENSION | MESSAGES | BUDGET | REVIEW | LIMITS
