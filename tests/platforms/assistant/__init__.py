"""A support assistant on pydantic-ai's Temporal plugin, with a scripted model.

A conversation never ends. Each turn has tools, a sub-agent and a token budget, and a large refund
needs an approval.
"""
