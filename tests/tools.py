"""Programs that some tests need and that pip cannot install."""

import os
import shutil

import pytest


def require_tool(name, package):
    """The program's path. Without it the test skips, or fails where CI demands the tools."""
    path = shutil.which(name)
    if path is None:
        reason = f"`{name}` is not on PATH; install {package}"
        if os.environ.get("TENANTKIT_REQUIRE_TOOLS"):
            pytest.fail(reason)
        pytest.skip(reason)
    return path
