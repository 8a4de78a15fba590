"""Finds the files that arrays are mapped from."""

from pathlib import Path
from typing import NamedTuple

from ..execution.arrays import Array


class FileMapping(NamedTuple):
    addresses: range
    path: str
    offset: int


def list_mappings() -> list[FileMapping]:
    """Leaves out shared mappings, since writing to one of their arrays would change the file."""
    mappings = []
    for line in Path("/proc/self/maps").read_text(errors="replace").splitlines():
        addresses, access, offset, _device, _inode, *path = line.split(maxsplit=5)
        if access.endswith("p") and path and path[0].startswith("/"):
            start, end = (int(address, 16) for address in addresses.split("-"))
            mappings.append(FileMapping(range(start, end), path[0], int(offset, 16)))
    return mappings


def locate(array: Array, mappings: list[FileMapping]) -> tuple[str, int]:
    """The path and the offset of the start of `array`. The path is empty if no file is mapped."""
    address = array.ctypes.data
    for mapping in mappings:
        if address in mapping.addresses:
            return mapping.path, mapping.offset + address - mapping.addresses.start
    return "", 0
