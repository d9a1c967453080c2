"""A correct export service, which keeps files, Redis keys and objects.

Tenants share a log, a counter and a declared status file. A thread that no activity starts sends
the traces.
"""
