"""BPF maps by descriptor."""

import ctypes
import errno
import mmap
import struct
from collections.abc import Iterator
from typing import Any

from agentwatch.kernel import libbpf
from agentwatch.kernel.hooks.preemption import undisturbed


class HashMap:
    """Keys and values are tuples, packed by `struct` formats."""

    def __init__(self, fd: int, key: str, value: str) -> None:
        self._fd = fd
        self._key, self._value = struct.Struct(key), struct.Struct(value)
        self._buffer = ctypes.c_char * self._value.size
        self._lib = lib = libbpf.library()
        self._look_up = undisturbed(lib.bpf_map_lookup_elem)
        self._take = undisturbed(lib.bpf_map_lookup_and_delete_elem)
        self._update = undisturbed(lib.bpf_map_update_elem)
        self._delete = undisturbed(lib.bpf_map_delete_elem)

    def get(self, *key: Any) -> tuple[Any, ...] | None:
        return self._read(self._look_up, key)

    def pop(self, *key: Any) -> tuple[Any, ...] | None:
        return self._read(self._take, key)

    def _read(self, look_up: Any, key: tuple[Any, ...]) -> tuple[Any, ...] | None:
        value = self._buffer()
        result = look_up(self._fd, self._key.pack(*key), value)
        if result == -errno.ENOENT:
            return None
        libbpf.checked(result, "reading a map")
        return self._value.unpack(value)

    def put(self, key: tuple[Any, ...], value: tuple[Any, ...]) -> None:
        packed = self._key.pack(*key), self._value.pack(*value)
        libbpf.checked(self._update(self._fd, *packed, 0), "writing a map")

    def discard(self, *key: Any) -> None:
        self._delete(self._fd, self._key.pack(*key))

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        """The keys. While programs change the map, some may come twice or be missed."""
        key, following = None, ctypes.create_string_buffer(self._key.size)
        while self._lib.bpf_map_get_next_key(self._fd, key, following) == 0:
            key = following.raw
            yield self._key.unpack(key)

    def discard_all(self, *start: Any) -> None:
        """Removes each key that begins with these fields."""
        for key in [key for key in self if key[: len(start)] == start]:
            self.discard(*key)


def shared_array(fd: int, element: type[ctypes.Structure], count: int) -> Any:
    """An array map as memory that the programs see too."""
    kind = element * count
    pages = -(-ctypes.sizeof(kind) // mmap.PAGESIZE)
    return kind.from_buffer(mmap.mmap(fd, pages * mmap.PAGESIZE))
