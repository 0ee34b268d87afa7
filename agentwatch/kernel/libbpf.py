"""The system's libbpf, through ctypes: loading an object, and the calls on descriptors."""

import ctypes
import functools
import os
from collections.abc import Iterator
from ctypes import c_bool, c_char_p, c_int, c_size_t, c_uint32, c_uint64, c_void_p
from typing import Any

from agentwatch.core.errors import AgentwatchError

_LIBRARY = "libbpf.so.1"
_LOG_LINES = 12
_WARNING = 0
_BTF_KIND_FUNC = 12
_ALLOW_MULTI = 2
_MAP_RINGBUF = 27

_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "libbpf_set_print": (c_void_p, c_void_p),
    "libbpf_num_possible_cpus": (c_int,),
    "bpf_object__open_mem": (c_void_p, c_char_p, c_size_t, c_void_p),
    "bpf_object__load": (c_int, c_void_p),
    "bpf_object__close": (None, c_void_p),
    "bpf_object__next_program": (c_void_p, c_void_p, c_void_p),
    "bpf_object__find_map_by_name": (c_void_p, c_void_p, c_char_p),
    "bpf_program__name": (c_char_p, c_void_p),
    "bpf_program__section_name": (c_char_p, c_void_p),
    "bpf_program__set_autoload": (c_int, c_void_p, c_bool),
    "bpf_program__fd": (c_int, c_void_p),
    "bpf_map__fd": (c_int, c_void_p),
    "bpf_map__set_max_entries": (c_int, c_void_p, c_uint32),
    "bpf_map__set_initial_value": (c_int, c_void_p, c_char_p, c_size_t),
    "btf__load_vmlinux_btf": (c_void_p,),
    "btf__find_by_name_kind": (c_int, c_void_p, c_char_p, c_uint32),
    "btf__free": (None, c_void_p),
    "bpf_obj_pin": (c_int, c_int, c_char_p),
    "bpf_obj_get": (c_int, c_char_p),
    "bpf_obj_get_info_by_fd": (c_int, c_int, c_void_p, c_void_p),
    "bpf_raw_tracepoint_open": (c_int, c_char_p, c_int),
    "bpf_link_create": (c_int, c_int, c_int, c_int, c_void_p),
    "bpf_link_detach": (c_int, c_int),
    "bpf_prog_attach": (c_int, c_int, c_int, c_int, c_uint32),
    "bpf_prog_load": (c_int, c_int, c_char_p, c_char_p, c_char_p, c_size_t, c_void_p),
    "bpf_map_create": (c_int, c_int, c_char_p, c_uint32, c_uint32, c_uint32, c_void_p),
    "bpf_map_get_fd_by_id": (c_int, c_uint32),
    "bpf_map_lookup_elem": (c_int, c_int, c_char_p, c_void_p),
    "bpf_map_update_elem": (c_int, c_int, c_char_p, c_char_p, c_uint64),
    "bpf_map_delete_elem": (c_int, c_int, c_char_p),
    "bpf_map_lookup_and_delete_elem": (c_int, c_int, c_char_p, c_void_p),
    "bpf_map_get_next_key": (c_int, c_int, c_char_p, c_void_p),
}

_messages: list[str] = []
_vsnprintf = ctypes.CDLL(None).vsnprintf


@ctypes.CFUNCTYPE(c_int, c_int, c_void_p, c_void_p)  # type: ignore[untyped-decorator]
def _keep_warning(level: int, template: int, arguments: int) -> int:
    if level == _WARNING:
        text = ctypes.create_string_buffer(1 << 24)
        _vsnprintf(text, c_size_t(len(text)), c_void_p(template), c_void_p(arguments))
        _messages.append(text.value.decode(errors="replace"))
    return 0


class LoadError(AgentwatchError):
    """The kernel, most often its verifier, refused the object. `log` is all that libbpf said."""

    def __init__(self, code: int, log: str) -> None:
        tail = "\n".join(log.strip().splitlines()[-_LOG_LINES:])
        super().__init__(f"the kernel refused the BPF programs: {os.strerror(code)}\n{tail}")
        self.errno = code
        self.log = log


class _OpenOptions(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("object_name", c_char_p),
        ("relaxed_maps", c_bool),
        ("pin_root_path", c_char_p),
        ("unused", c_uint32),
        ("kconfig", c_char_p),
        ("btf_custom_path", c_char_p),
    )


class _ProgramOptions(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("attempts", c_int),
        ("expected_attach_type", c_int),
        ("prog_btf_fd", c_uint32),
        ("prog_flags", c_uint32),
        ("prog_ifindex", c_uint32),
        ("kern_version", c_uint32),
        ("attach_btf_id", c_uint32),
        ("attach_prog_fd", c_uint32),
    )


@functools.cache
def library() -> ctypes.CDLL:
    try:
        loaded = ctypes.CDLL(_LIBRARY, use_errno=True)
    except OSError:
        raise AgentwatchError(
            f"{_LIBRARY} is missing. Install it with `sudo apt-get install libbpf1` "
            "(Fedora: `sudo dnf install libbpf`)"
        ) from None
    for name, (result, *arguments) in _SIGNATURES.items():
        function = getattr(loaded, name)
        function.restype, function.argtypes = result, arguments
    loaded.libbpf_set_print(_keep_warning)
    return loaded


def checked(result: int, what: str) -> int:
    if result < 0:
        raise OSError(-result, f"{what}: {os.strerror(-result)}")
    return result


class Object:
    """A compiled object. Closing it frees whatever of it has not been pinned."""

    def __init__(self, image: bytes, kernel_types: str | None = None) -> None:
        self._image = image  # libbpf reads it in place
        options = _OpenOptions(ctypes.sizeof(_OpenOptions), b"agentwatch")
        options.btf_custom_path = os.fsencode(kernel_types) if kernel_types else None
        _messages.clear()
        self._handle = library().bpf_object__open_mem(image, len(image), ctypes.byref(options))
        if not self._handle:
            raise LoadError(ctypes.get_errno(), "".join(_messages))

    def programs(self) -> Iterator[tuple[str, str, int]]:
        """Each program's name, section and handle."""
        lib, program = library(), None
        while program := lib.bpf_object__next_program(self._handle, program):
            name, section = lib.bpf_program__name(program), lib.bpf_program__section_name(program)
            yield name.decode(), section.decode(), program

    def map(self, name: str) -> int:
        handle: int = library().bpf_object__find_map_by_name(self._handle, name.encode())
        return handle

    def load(self) -> None:
        result = library().bpf_object__load(self._handle)
        log = "".join(_messages)
        _messages.clear()
        if result < 0:
            raise LoadError(-result, log)

    def close(self) -> None:
        library().bpf_object__close(self._handle)


def kernel_functions(*names: str) -> dict[str, int]:
    """The BTF ids of those of the named functions that the running kernel has."""
    lib = library()
    types = lib.btf__load_vmlinux_btf()
    if not types:
        return {}
    found = {
        name: lib.btf__find_by_name_kind(types, name.encode(), _BTF_KIND_FUNC) for name in names
    }
    lib.btf__free(types)
    return {name: number for name, number in found.items() if number > 0}


def try_empty_program(kind: int, attach_type: int, function: int) -> None:
    """Raises OSError if the kernel takes no such program at all. Nothing is attached."""
    return_zero = bytes([0xB7, *[0] * 7, 0x95, *[0] * 7])
    options = _ProgramOptions(ctypes.sizeof(_ProgramOptions), 1, attach_type)
    options.attach_btf_id = function
    fd = library().bpf_prog_load(kind, b"probe", b"GPL", return_zero, 2, ctypes.byref(options))
    os.close(checked(fd, "loading a program"))


def pin(fd: int, path: str) -> None:
    checked(library().bpf_obj_pin(fd, os.fsencode(path)), f"pinning {path}")


def pinned(path: str) -> int:
    return checked(library().bpf_obj_get(os.fsencode(path)), f"opening {path}")


def create_ring(size: int) -> int:
    fd = library().bpf_map_create(_MAP_RINGBUF, b"ring", 0, 0, size, None)
    return checked(fd, "making a ring")


def map_by_id(number: int) -> int:
    return checked(library().bpf_map_get_fd_by_id(number), "opening a map")


def attach_tracing(program: int, tracepoint: str | None) -> int:
    """A link. An LSM or fmod_ret program knows its own hook, and takes no name."""
    name = tracepoint.encode() if tracepoint else None
    return checked(library().bpf_raw_tracepoint_open(name, program), "attaching a program")


def attach_cgroup(program: int, cgroup: int, attach_type: int) -> None:
    """Lasts as long as the cgroup does."""
    result = library().bpf_prog_attach(program, cgroup, attach_type, _ALLOW_MULTI)
    checked(result, "attaching a cgroup program")


def link_cgroup(program: int, cgroup: int, attach_type: int) -> int:
    """A link, which lasts only as long as its descriptor or its pin."""
    result = library().bpf_link_create(program, cgroup, attach_type, None)
    return checked(result, "attaching a cgroup program")


def unlink(pin: str) -> None:
    """Removing the pin alone would leave the program attached for a moment."""
    link = pinned(pin)
    library().bpf_link_detach(link)
    os.close(link)
    os.unlink(pin)


def recursion_misses(program: int) -> int:
    """How often the kernel skipped the program because it was already running on that CPU."""
    at = 208  # of `recursion_misses` in bpf_prog_info
    info = ctypes.create_string_buffer(at + 8)
    size = c_uint32(len(info))
    checked(library().bpf_obj_get_info_by_fd(program, info, ctypes.byref(size)), "program info")
    return c_uint64.from_buffer(info, at).value
