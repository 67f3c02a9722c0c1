# mypy: disable-error-code="attr-defined"
"""Which devices the fleet has now. Each worker leaves its list with the head, under its node's id."""

import pickle
from collections.abc import Sequence
from typing import Any

from ray import NodeID
from ray.core.generated import gcs_pb2

from farm.errors import UsageError
from farm.workers.device import Device

NAMESPACE = b"farm"
ANSWER_SECONDS = 5


class Roster:
    def __init__(self, head: Any) -> None:
        self._head = head  # a GcsClient
        self._lists: dict[str, Sequence[Device]] = {}

    def nodes(self) -> list[Any]:
        """Those alive, the oldest first."""
        alive = self._head.get_all_node_info(ANSWER_SECONDS, state_filter=gcs_pb2.GcsNodeInfo.ALIVE)
        return sorted(alive.values(), key=lambda node: node.start_time_ms)

    def lists(self, node_id: str) -> bool:
        return all(self._head.check_alive([NodeID.from_hex(node_id)], ANSWER_SECONDS))

    def head_ip(self) -> str | None:
        return next((node.node_manager_address for node in self.nodes() if node.is_head_node), None)

    def devices_of(self, node: Any) -> Sequence[Device]:
        node_id = node.node_id.hex()
        if node_id not in self._lists:
            stored = self._head.internal_kv_get(node_id.encode(), NAMESPACE, timeout=ANSWER_SECONDS)
            if not stored:  # not yet, or it is no worker
                return ()
            self._lists[node_id] = pickle.loads(stored)
        return self._lists[node_id]

    def advertise(self, node_id: str, ip: str, devices: Sequence[Device]) -> None:
        ids = {device.id for device in devices}
        for node in self.nodes():
            taken = ids & {device.id for device in self.devices_of(node)}
            if taken and node.node_manager_address != ip:  # at the same address, it is this worker's past
                raise UsageError(
                    f"the worker at {node.node_manager_address} already offers {min(taken)};"
                    ' give this one its own name with host = "NAME" in farm.toml'
                )
        self._head.internal_kv_put(node_id.encode(), pickle.dumps(devices), True, NAMESPACE, ANSWER_SECONDS)
