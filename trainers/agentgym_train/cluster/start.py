"""`ray start`, with the same options, and without the dashboard's process or usage statistics.

Even when switched off, that process asks cloud metadata addresses and reports to Anyscale, and no
setting of Ray's prevents it.
"""

import os
import sys

import ray
from ray._private.node import Node


def leave_out_dashboard() -> None:
    if not hasattr(Node, "start_api_server"):
        sys.exit(f"Ray {ray.__version__} cannot be started without its dashboard's process.")
    Node.start_api_server = lambda *_, **__: None  # type: ignore[method-assign]


if __name__ == "__main__":
    from ray.scripts.scripts import start

    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    leave_out_dashboard()
    start()
