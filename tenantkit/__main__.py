"""Lets `python -m tenantkit` stand in for the command."""

from tenantkit.cli import main

if __name__ == "__main__":
    main(prog_name="tenantkit")
