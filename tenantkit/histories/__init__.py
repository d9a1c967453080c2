"""Reading, decoding, storing and fetching workflow histories."""
