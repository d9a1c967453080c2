from tenantkit import Finding
from tenantkit.histories import HistoryResult
from tenantkit.report.results_text import Summary


def test_findings_are_grouped_by_their_gist():
    summary = Summary()

    for message, gist in [("to ada", "to another"), ("to bob", "to another"), ("to eve", "")]:
        finding = Finding("replay/target-drift", message, gist=gist)
        summary.add(HistoryResult(source=message, status="drift", findings=(finding,)))

    assert [group.sources for group in summary.groups.values()] == [
        ["to ada", "to bob"],
        ["to eve"],
    ]
