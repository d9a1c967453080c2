"""A correct payroll platform, whose timeouts are all short beside its waits.

One approval pays several people. The decision is an update that awaits an activity. Permits are
leases that are polled for, and every batch has a review that escalates and then expires.
"""
