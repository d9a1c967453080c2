"""A team's own suite, written with the public API."""

import ast
import inspect

import tenantkit
from tenantkit import Evidence, Finding, Suite, Verdict, rule
from tenantkit.checks import check_isolation, check_residency
from tests.platforms.shipping.full_adapter import Platform

LABELS = Evidence("labels", "house/no-label", "no label was printed")


def at_most(limit, step):
    def check(trace, policy):
        calls = [call for call in trace.calls if call.name == step]
        findings = [Finding("house/too-many", f"{len(calls)} labels")] * (len(calls) > limit)
        return Verdict("house", tuple(findings), {"labels": len(calls)})

    return check


class HouseSuite(Suite):
    adapter = Platform()
    limit, step = 1, "print_label"

    @rule(sees=[LABELS])
    async def test_one_label(self, lab):
        async with lab.scenario("isolation", at_most(self.limit, self.step)) as kit:
            await lab.run_case(kit, lab.tenants[0])


class TestHouse(HouseSuite):
    pass


def findings_with(**attributes):
    verdicts, _ = type("Own", (HouseSuite,), attributes)().examine("test_one_label")
    return [(f.code, f.severity) for verdict in verdicts for f in verdict.findings]


def test_an_own_rule_fails():
    assert findings_with(limit=0) == [("house/too-many", "violation")]


def test_an_own_rule_does_not_pass_without_its_evidence():
    assert findings_with(step="print_lable") == [("house/no-label", "inconclusive")]


def test_the_built_in_checks_judge_a_saved_trace(tmp_path):
    _, traces = HouseSuite().examine("test_one_label")
    tenantkit.save_trace(traces[-1], tmp_path / "trace.json")
    trace, moved = tenantkit.load_trace(tmp_path / "trace.json"), Platform()
    moved.regions = dict(zip(moved.regions, reversed(moved.regions.values()), strict=True))

    assert check_isolation(trace, tenantkit.policy_of(Platform())).status == "held"
    assert check_residency(trace, tenantkit.policy_of(moved)).status == "violated"


def test_the_suspension_suite_uses_public_names_alone():
    tree = ast.parse(inspect.getsource(inspect.getmodule(tenantkit.SuspensionSuite)))
    nodes = list(ast.walk(tree))
    imports = [n for n in nodes if isinstance(n, ast.ImportFrom) and "tenantkit" in n.module]
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    of_the_lab = {n.attr for n in attributes if getattr(n.value, "id", None) == "lab"}

    assert [node.module for node in imports] == ["tenantkit"]
    assert [node.attr for node in attributes if node.attr.startswith("_")] == []
    assert of_the_lab <= {*vars(tenantkit.RuleContext), *tenantkit.RuleContext.__annotations__}
