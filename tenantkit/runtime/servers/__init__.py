"""The kinds of Temporal server: what each can do, and its workarounds."""
