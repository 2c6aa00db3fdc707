"""A multi-node Ray cluster on this machine, restricted to the loopback interface."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

from fieldshot.cluster.connection import restrict_to_loopback


@contextmanager
def start_local_cluster(node_count: int) -> Iterator[Any]:
    """Start a cluster of `node_count` nodes, each with one core and a separate cache directory.

    A driver that starts inside the `with` block can connect to the yielded cluster's `address`.
    """
    with restrict_to_loopback(), tempfile.TemporaryDirectory() as cache_root:
        from ray.cluster_utils import Cluster

        cluster: Any = Cluster()
        try:
            for node_index in range(node_count):
                with patch.dict(os.environ, FIELDSHOT_CACHE=f"{cache_root}/{node_index}"):
                    cluster.add_node(num_cpus=1, object_store_memory=10**9, include_dashboard=False)
            yield cluster
        finally:
            cluster.shutdown()
