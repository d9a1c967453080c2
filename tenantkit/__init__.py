"""A testing toolkit for multi-tenant Temporal workflows.

Names are imported on first use, because pytest loads this package in every run. Our
commands' plugins import it early, which pytest would warn of but for this word: PYTEST_DONT_REWRITE
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

NOT_CHECKED = "tenantkit-not-checked"
"""Internal: the user property under which a test says what it left unchecked."""
