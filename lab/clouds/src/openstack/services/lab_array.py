# mypy: disable-error-code="import-not-found,import-untyped", allow-subclassing-any
"""A Cinder driver whose volumes are the lab's disks."""

from typing import Any, Protocol

from cinder.volume import driver
from common import hardware


class Disk(Protocol):
    id: str
    size: int


class Snapshot(Protocol):
    id: str
    volume_id: str
    volume_size: int


class Array(driver.VolumeDriver):
    VERSION = "1"

    def get_volume_stats(self, refresh: bool = False) -> dict[str, object]:
        return {
            "volume_backend_name": "array",
            "vendor_name": "lab",
            "driver_version": self.VERSION,
            "storage_protocol": "iSCSI",
            "total_capacity_gb": 1_000_000,
            "free_capacity_gb": 1_000_000,
            "reserved_percentage": 0,
            "multiattach": True,
        }

    def create_volume(self, volume: Disk) -> None:
        hardware("create", disk=volume.id, bytes=volume.size << 30)

    def create_cloned_volume(self, volume: Disk, source: Disk | Snapshot) -> None:
        hardware("copy", source=source.id, disk=volume.id, bytes=volume.size << 30)

    create_volume_from_snapshot = create_cloned_volume

    def create_snapshot(self, snapshot: Snapshot) -> None:
        size = snapshot.volume_size << 30
        hardware("copy", source=snapshot.volume_id, disk=snapshot.id, bytes=size)

    def delete_volume(self, volume: Disk | Snapshot) -> None:
        hardware("delete", disk=volume.id)

    delete_snapshot = delete_volume

    def extend_volume(self, volume: Disk, new_size: int) -> None:
        hardware("grow", disk=volume.id, bytes=new_size << 30)

    def retype(self, *_: Any) -> bool:
        return True

    def initialize_connection(self, *_: Any, **__: Any) -> dict[str, object]:
        return {"driver_volume_type": "iscsi", "data": {}}

    def _nothing(self, *_: Any, **__: Any) -> None:
        """The lab's disks need no export."""

    check_for_setup_error = terminate_connection = _nothing
    create_export = ensure_export = remove_export = _nothing
