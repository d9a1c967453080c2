"""What each call to an outside service costs the tenant, in credits. Other steps are free."""

PRICES = {
    "verify_identity": 2,
    "pull_credit": 5,
    "screen_sanctions": 1,
    "verify_employment": 4,
    "compliance_check": 8,
    "quote_insurance": 3,
}
