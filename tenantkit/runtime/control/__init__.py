"""SDK interceptors that change what workers do: stubs, faults and catch-alls."""
