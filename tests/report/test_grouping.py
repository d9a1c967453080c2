"""Which findings count as one cause, within a test and from one test to the next."""

from tenantkit import Finding, Verdict
from tenantkit.model.verdict import WRONG_START
from tenantkit.report.causes import FirstReports, causes_in_verdicts


def titles_of(*findings):
    return [one["title"] for one in causes_in_verdicts([Verdict("any", findings)])]


def test_leaks_at_one_line_through_other_variables_are_other_causes():
    reports = FirstReports()

    def shown_in(test, *variables):
        leak = Finding("isolation/foreign-data", "", step="look_up", variables=variables)
        [cause] = causes_in_verdicts([Verdict("isolation", (leak,))])
        return reports.shown_in(test, cause)

    assert [shown_in("one", "CACHE"), shown_in("two", "Desk.last")] == [None, None]
    assert [shown_in("three", "Desk.last", "NEW"), shown_in("four")] == ["two", "one"]


def test_what_follows_from_a_finding_is_shown_under_it_and_in_no_later_test():
    reports = FirstReports()

    def causes(*findings):
        return causes_in_verdicts([Verdict("budget", findings)])

    def counter(says, tenant="acme"):
        return Finding(
            "budget/undercounted", f"{tenant}'s counter says {says}, not 9", tenant=tenant
        )

    def spent(tenant):
        return Finding("budget/overspent", "it spent too much", step="pay", tenant=tenant)

    [first] = causes(spent("acme"), counter(0), counter(3))
    assert first["title"] == "budget/undercounted and budget/overspent"
    assert "also     budget/overspent  it spent too much" in first["text"]
    assert reports.shown_in("one", first) is None
    later = [*causes(counter(5, "globex")), *causes(spent("globex"))]
    assert [reports.shown_in("two", cause) for cause in later] == ["one", "one"]
    assert len(causes(counter(0), spent("globex"))) == 2


def test_a_finding_with_no_step_points_to_one_that_reads_alike_but_two_steps_are_two_causes():
    reports = FirstReports()

    def shown_in(test, step):
        [cause] = causes_in_verdicts(
            [Verdict("house", (Finding("house/lost", "lost", step=step),))]
        )
        return reports.shown_in(test, cause)

    assert [shown_in("a", "pack"), shown_in("b", None), shown_in("c", "label")] == [None, "a", None]


def test_a_run_of_no_known_tenant_is_one_cause_in_all_checks():
    def titles(*codes):
        return titles_of(*(Finding(code, "no id", severity="inconclusive") for code in codes))

    unknown = ["isolation/unknown-tenant", "residency/unknown-tenant"]
    assert titles(*unknown) == [" and ".join(unknown)]
    assert titles(*unknown, "adapter/unmatched") == [" and ".join(["adapter/unmatched", *unknown])]
    assert len(titles("fault/never-fired", "adapter/unmatched")) == 2


def test_a_wrong_start_covers_what_isolation_finds_but_no_other_topic():
    def of(*findings):
        return causes_in_verdicts([Verdict("any", findings)])

    start = Finding("isolation/unknown-tenant", "start", step="Order", cause=WRONG_START)
    leak = Finding("isolation/foreign-data", "leak", step="pack")
    twice = Finding("recovery/doubled-effect", "twice", step="pay")
    reports = FirstReports()

    assert titles_of(leak, start, twice) == [
        "isolation/unknown-tenant and isolation/foreign-data",
        "recovery/doubled-effect",
    ]
    tests = {"one": of(leak, start), "two": of(start), "three": of(leak)}
    shown_in = [reports.shown_in(test, cause) for test, [cause] in tests.items()]
    assert shown_in == [None, "one", "one"]


def test_a_mix_up_of_tenants_covers_what_is_counted_by_tenant_and_a_mere_leak_does_not():
    twice = Finding("recovery/doubled-effect", "twice", step="pay")
    away = Finding("residency/activity", "away", step="pay")

    assert titles_of(twice, away, Finding("isolation/id-collision", "one id")) == [
        "isolation/id-collision and recovery/doubled-effect",
        "residency/activity",
    ]
    assert len(titles_of(twice, Finding("isolation/foreign-data", "a log", step="pay"))) == 2


def test_what_a_mix_up_covered_is_shown_once_it_turns_up_alone():
    twice = Finding("recovery/doubled-effect", "twice", step="pay")
    tests = {"one": (twice, Finding("isolation/id-collision", "one id")), "two": (twice,)}
    reports = FirstReports()

    for test, findings in tests.items():
        [cause] = causes_in_verdicts([Verdict("any", findings)])
        assert reports.shown_in(test, cause) is None


def test_a_lack_of_evidence_is_shown_under_a_violation_but_a_wrong_declaration_is_not():
    stop = Finding("budget/ungraceful-stop", "it failed", step="pay")
    lack, wrong = (
        Finding(code, "none", severity="inconclusive")
        for code in ("budget/no-evidence", "adapter/unmatched")
    )

    assert titles_of(lack, wrong, stop) == [
        "budget/ungraceful-stop and budget/no-evidence",
        "adapter/unmatched",
    ]
