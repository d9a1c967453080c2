"""Invoices. The tenant travels only in a header, and payloads are Pydantic models, encrypted.

Sandboxed workflows, async activities, children, a shared semaphore, approvals by signal.
"""
