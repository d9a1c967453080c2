from tenantkit import Finding


def test_a_built_in_code_has_its_fix_as_advice():
    assert Finding("residency/no-region", "").likely == "set `Tenant.region`"


def test_advice_that_is_given_is_kept():
    assert Finding("residency/no-region", "", likely="ask Ada").likely == "ask Ada"


def test_a_users_own_code_has_no_advice():
    assert Finding("house/rule", "").likely == ""
