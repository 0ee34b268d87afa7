"""Puts one engine's maps and programs into the kernel, pinned on the installation's own bpffs."""

import contextlib
import errno
import os
import struct

from agentwatch.core.errors import AgentwatchError
from agentwatch.core.linux import syscalls
from agentwatch.kernel import abi, libbpf, traffic
from agentwatch.kernel.egress import diversion, progress
from agentwatch.kernel.hooks import preemption
from agentwatch.kernel.questions import PIN_FOLDER

BTF = "/sys/kernel/btf/vmlinux"
MAPS = (
    *("settings", "runs", "calls", "arena", "cgroups", "tasks", "threads", "servers", "braked"),
    *("known", "labels", "hosts", "own", "connections", "askers"),
)
WARDEN_MAPS = ("made", "writers")  # by `struct file_key`

_JUDGE = "raw_tp/judge"  # run by wardens, and attached to nothing
# The engines that add hooks: program type, attach type, and a function that they attach to.
_HOOKED = {"lsm": (29, 27, "bpf_lsm_file_open"), "fmod_ret": (26, 26, "security_file_open")}


def mount(pins: str) -> None:
    """In the machine's own mount namespace, so that the pins outlive the daemon."""
    os.makedirs(pins, 0o700, exist_ok=True)
    if os.path.ismount(pins):
        return
    try:
        flags = syscalls.MS_NOSUID | syscalls.MS_NODEV | syscalls.MS_NOEXEC
        syscalls.mount("agentwatch", pins, "bpf", flags, "mode=700")
    except OSError as error:
        raise AgentwatchError(
            f"cannot mount a BPF file system at {pins}: {error.strerror}. It takes root and a "
            "kernel with CONFIG_BPF_SYSCALL (in a container: --privileged)"
        ) from None


def clear(pins: str) -> None:
    """Links first. Unlinking frees the objects even while a run's namespace holds the mount."""
    import shutil  # not for a spooler, which only asks for `programs`

    for kind in ("links", "programs", "maps", PIN_FOLDER):
        shutil.rmtree(f"{pins}/{kind}", ignore_errors=True)


def unmount(pins: str) -> None:
    if os.path.ismount(pins):
        clear(pins)
        syscalls.umount(pins, syscalls.MNT_DETACH)
    with contextlib.suppress(FileNotFoundError):
        os.rmdir(pins)


def programs(pins: str) -> dict[str, int]:
    """Those that are attached, by the names of their pins."""
    names = os.listdir(f"{pins}/programs")
    return {name: libbpf.pinned(f"{pins}/programs/{name}") for name in names}


class Loader:
    def __init__(self, pins: str) -> None:
        self._pins = pins
        wanted = ("bpf_rdonly_cast", *(function for _, _, function in _HOOKED.values()))
        self._functions = libbpf.kernel_functions(*wanted) if os.path.exists(BTF) else {}

    def load(self, engine: str) -> None:
        """Raises AgentwatchError with the reason if this kernel cannot have the engine."""
        self._check(engine)
        clear(self._pins)
        lib = libbpf.library()
        types = None
        if engine == "bcc":
            from agentwatch.kernel import bcc

            types = bcc.kernel_types(os.path.dirname(self._pins))
        with contextlib.closing(libbpf.Object(_image(engine), types)) as code:
            wanted = {}
            spares = engine != "bcc" and preemption.skips_tracepoints()
            for name, section, program in code.programs():
                kind = section.partition("/")[0].removesuffix("_skb")
                if (kind in _HOOKED and kind != engine) or not preemption.is_wanted(name, spares):
                    lib.bpf_program__set_autoload(program, False)
                elif section == _JUDGE:
                    wanted[f"{PIN_FOLDER}/program"] = program
                else:
                    wanted[f"programs/{kind}-{name}"] = program
            direct = engine != "bcc" and "bpf_rdonly_cast" in self._functions
            lib.bpf_map__set_initial_value(code.map(".rodata.options"), struct.pack("I", direct), 4)
            buffers = lib.libbpf_num_possible_cpus() + abi.WORK_TRIES
            lib.bpf_map__set_max_entries(code.map("works"), buffers)
            code.load()
            for kind in ("maps", "programs", "links", PIN_FOLDER):
                os.mkdir(f"{self._pins}/{kind}")
            for name in (*MAPS, "rings", "attachments", traffic.MAP, *diversion.MAPS, progress.MAP):
                libbpf.pin(lib.bpf_map__fd(code.map(name)), f"{self._pins}/maps/{name}")
            for name, program in wanted.items():
                libbpf.pin(lib.bpf_program__fd(program), f"{self._pins}/{name}")
            for name in ("pending", *WARDEN_MAPS):
                libbpf.pin(lib.bpf_map__fd(code.map(name)), f"{self._pins}/{PIN_FOLDER}/{name}")

    def _check(self, engine: str) -> None:
        release = os.uname().release
        if preemption.release() < (6, 1):
            raise AgentwatchError(
                f"agentwatch needs Linux 6.1 or newer, and this is {release}. Upgrade the kernel, "
                "or use the VM: `vagrant up`"
            )
        if engine != "bcc" and not os.path.exists(BTF):
            raise AgentwatchError(
                f"this kernel has no BTF ({BTF}). Use `agentwatch daemon --engine bcc`, or a "
                "kernel built with CONFIG_DEBUG_INFO_BTF"
            )
        if engine not in _HOOKED:
            return
        if engine == "fmod_ret" and preemption.is_preemptible():
            raise AgentwatchError(
                "a preemptible kernel skips fmod_ret hooks. Add `bpf` to lsm= on its command line"
            )
        kind, attach_type, function = _HOOKED[engine]
        try:
            if function not in self._functions:
                raise OSError(errno.ENOENT, "")
            libbpf.try_empty_program(kind, attach_type, self._functions[function])
        except OSError as error:
            raise AgentwatchError(
                f"this kernel does not load {engine} programs ({os.strerror(error.errno or 0)}); "
                "they need CONFIG_BPF_LSM and BPF trampolines"
            ) from None


def _image(engine: str) -> bytes:
    variant = syscalls.machine() + ("-nobtf" if engine == "bcc" else "")
    path = f"{os.path.dirname(__file__)}/objects/agentwatch.{variant}.bpf.o"
    try:
        with open(path, "rb") as file:
            return file.read()
    except FileNotFoundError:
        raise AgentwatchError(
            f"{path} is missing. Reinstall agentwatch; in a checkout, run `python hatch_build.py`"
        ) from None
