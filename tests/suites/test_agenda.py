"""The order in which groups are tried, with no server."""

from tenantkit.suites.engine.agenda import Agenda, grouped_by


def test_halving_leads_to_the_one_that_is_wrong_before_any_later_group():
    agenda, tried = Agenda([range(8), [8, 9]]), []
    for group in agenda:
        tried.append(group)
        if 6 in group and len(group) > 1:
            agenda.narrow(group, by_halves=True)

    assert tried == [[*range(8)], [0, 1, 2, 3], [4, 5, 6, 7], [4], [5], [6], [7], [8, 9]]
    assert [agenda.has_suspect([item]) for item in (6, 8)] == [True, False]


def test_what_a_clean_scenario_did_not_try_comes_next_and_a_postponed_group_last():
    agenda, tried = Agenda(grouped_by("aAbBcC", str.isupper)), []
    for group in agenda:
        tried.append("".join(group))
        if tried[-1] == "abc":
            agenda.clear(group, ["a"])
        elif tried[-1] == "bc":
            agenda.postpone(group)

    assert tried == ["abc", "bc", "ABC", "b", "c"]
