"""Speed, each figure beside its baseline: `make bench`."""
