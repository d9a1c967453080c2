"""The assistant's adapter, for every suite."""

from datetime import UTC, datetime

from pydantic_ai.durable_exec.temporal import PydanticAIPlugin

import tenantkit as tk

from . import agents, books, flow, service

MODELS = ["agent__support__model_request", "agent__researcher__model_request"]
REFUND = "agent__support__toolset__desk__call_tool"
LIMITS = {"budget": 5000, "max_concurrent": 2, "rate_limit": 60}


class Platform(tk.Adapter):
    tenants = [
        tk.Tenant("acme", region="eu", **LIMITS),
        tk.Tenant("acme2", region="us", **LIMITS),
        tk.Tenant("globex", region="eu", **LIMITS),
    ]
    tenant_of = ["input:*.org"]
    regions = {"eu": ["chat-eu"], "us": ["chat-us"]}
    client_options = {"plugins": [PydanticAIPlugin()]}
    virtual_clock = True
    budget = tk.Budget(
        costs=dict.fromkeys(MODELS, lambda call: call.result.usage.total_tokens),
        stopped=lambda answer: answer == "no tokens",
        period=books.PERIOD,
    )
    reviews = tk.Reviews(
        opened="ask_reviewer",
        gated=[REFUND],
        refused=["tell_refused"],
        deadline=flow.DEADLINE,
        escalation="page_manager",
        expiry=flow.EXPIRY,
        options={"refund": 900},
        requester_may_approve=False,
        content=lambda c: c.args[0].tool_args["amount"] if c.name == REFUND else c.args[1],
    )
    concurrency = tk.Concurrency(
        step=MODELS[1], reclaim_after=books.LEASE, admit_within=agents.POLL
    )
    rate_limit = tk.RateLimit(steps=MODELS, per=books.WINDOW)
    suspension = tk.Suspension(stops=[*MODELS, REFUND])
    sizes = [tk.Size("refund", up_to=10**9, review_above=flow.NEEDS_REVIEW)]
    recovery = tk.Recovery(failed=lambda answer: answer == "failed")

    def world(self, folder):
        fields = {"region": "region", "tokens": "budget", "calls": "rate_limit"}
        fields["slots"] = "max_concurrent"
        accounts = {t.name: {k: getattr(t, v) for k, v in fields.items()} for t in self.tenants}
        self.books = books.Books(accounts)

    def api(self, client, tenant):
        return service.Api(client, self.books, tenant.name)

    def workers(self, client):
        return service.workers(client, self.books)

    async def start(self, client, case):
        return await self.send_turn(client, case, case.key)

    async def send_turn(self, client, case, turn):
        wish = f"refund {case.options['refund']}" if "refund" in case.options else "help"
        return await self.api(client, case.tenant).say(case.key, turn, f"{wish} {case.canary}")

    async def turn_result(self, client, case):
        return await self.api(client, case.tenant).answer(case.key, case.key)

    def handled_turns(self, client, case):
        return [what for _, _, what, _ in self.books.deeds() if what.endswith("/reply")]

    def effects(self):
        return [tk.Effect(org, what, data=detail) for org, _, what, detail in self.books.deeds()]

    def act_as(self, client, actor, case):
        return {"answer": lambda: self.api(client, actor).answer(case.key, case.key)}

    async def decide(self, client, case, decision):
        reviewer = "sam" if decision.by_requester else "kim"
        version = decision.request.args[2] if decision.request else 1
        api = self.api(client, case.tenant)
        await api.rule(case.key, decision.tenant.name, reviewer, version, decision.approve)

    async def amend(self, client, case):
        await self.api(client, case.tenant).amend(case.key, 9000)

    def spent(self, client, tenant):
        return self.books.spent(tenant.name, datetime.now(UTC))

    def suspend(self, client, tenant):
        self.api(client, tenant).suspend()
