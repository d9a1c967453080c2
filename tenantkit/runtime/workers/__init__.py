"""The scenario's workers, and the stubs and faults that apply to them."""
