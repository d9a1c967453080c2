"""What all suites share: rules, the lab, clean runs, sweeps and known defects."""
