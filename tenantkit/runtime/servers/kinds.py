"""The server behind each value of `--tenantkit-server`."""

from __future__ import annotations

from collections.abc import Mapping

from tenantkit.runtime.servers.base import Server
from tenantkit.runtime.servers.cluster import Cluster
from tenantkit.runtime.servers.dev import DevServer
from tenantkit.runtime.servers.time_skipping.server import TimeSkippingServer

SERVERS: Mapping[str, type[Server]] = {
    "time-skipping": TimeSkippingServer,
    "dev": DevServer,
    "cluster": Cluster,
}
