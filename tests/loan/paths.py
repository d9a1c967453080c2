"""Reading a loan's path."""

BOOKKEEPING = {"acquire_permit", "reserve_budget", "release_permit"}
PARALLEL = ("pull_credit", "screen_sanctions")
SCREENING = ["verify_identity", *PARALLEL, "compliance_check"]
APPROVAL = ["quote_insurance", "reserve_funds", "issue_decision", "notify"]
DENIAL = ["issue_decision", "notify"]


def steps_of(loan):
    """The loan's business steps, with the two parallel ones in a fixed order."""
    steps = [step for step in loan.path if step not in BOOKKEEPING]
    in_order = iter(sorted(step for step in steps if step in PARALLEL))
    return [next(in_order) if step in PARALLEL else step for step in steps]
