"""Parcels. A namespace per tenant, whose integer id is nested in the fifth argument.

Unsandboxed workflows, threaded class-based activities, approvals by task token, and a cap that
rejects and that an organisation's workspaces share.
"""
