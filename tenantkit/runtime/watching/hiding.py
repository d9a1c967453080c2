"""A test that reads a client's or a worker's settings sees what it would see unwatched."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

from tenantkit.runtime.observers.plugin import is_users
from tenantkit.runtime.observers.runners import unwrapped
from tenantkit.runtime.watching.plugin import WatchingPlugin
from tenantkit.sdk.compat import active_config
from tenantkit.sdk.source_lines import is_users as is_users_file


def without_ours(config: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a `config` method. The SDK itself calls it to hand a client's plugins to a worker."""

    @functools.wraps(config)
    def users_config(self: Any, **options: Any) -> Any:
        found = config(self, **options)
        is_asked_by_user = is_users_file(sys._getframe(1).f_code.co_filename)
        plugins = active_config(found.get("client", self))["plugins"] if is_asked_by_user else ()
        if any(isinstance(plugin, WatchingPlugin) for plugin in plugins):
            for key in found.keys() & {"plugins", "interceptors"}:
                found[key] = list(filter(is_users, found[key]))
            for key in found.keys() & {"workflow_runner", "unsandboxed_workflow_runner"}:
                found[key] = unwrapped(found[key])
        return found

    return users_config
