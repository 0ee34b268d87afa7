"""Compiles the BPF programs and the C of native/ at a build. Run it to rebuild them in place."""

import hashlib
import importlib.util
import os
import platform
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

ROOT = Path(__file__).resolve().parent
SOURCE = "ebpf/agentwatch.bpf.c"
OBJECTS = ROOT / "agentwatch/kernel/objects"
# Each object's name and its defines. "nobtf" is the bcc engine's, which names no kernel symbol.
VARIANTS = {
    "x86_64": ["-DAW_ARCH_x86_64"],
    "x86_64-nobtf": ["-DAW_ARCH_x86_64", "-DAW_WITHOUT_BTF"],
    "aarch64": ["-DAW_ARCH_aarch64"],
    "aarch64-nobtf": ["-DAW_ARCH_aarch64", "-DAW_WITHOUT_BTF"],
}
NATIVE = ("warden", "link", "call")
NATIVE_FLAGS = (
    *("-O2", "-Wall", "-Werror", "-fPIC", "-fvisibility=hidden", "-fno-stack-protector"),
    *("-ffreestanding", "-nostdlib", "-shared", "-Wl,-Bsymbolic,-z,defs,-z,noexecstack"),
)
FLAGS = ("-mcpu=v3", "-g", "-O2", "-Wall", "-Werror")


def system_clang() -> str | None:
    """A clang that has the BPF back end."""
    clang = shutil.which("clang")
    if clang is None:
        return None
    targets = subprocess.run([clang, "-print-targets"], capture_output=True, text=True)
    return clang if "bpfel" in targets.stdout else None


def compiler(bpf: bool = True) -> list[str]:
    if clang := system_clang():
        return [clang, "-target", "bpfel"] if bpf else [clang]
    if importlib.util.find_spec("ziglang") is None:
        sys.exit(
            "agentwatch needs a compiler for its BPF programs. "
            "Run `sudo apt-get install clang` or `pip install ziglang`."
        )
    target = "bpfel-freestanding" if bpf else f"{platform.machine()}-linux-none"
    zig = [sys.executable, "-m", "ziglang", "cc", "-target", target]
    return [*zig, "-fno-sanitize=all", "-fno-unwind-tables"]


def compile_object(cc: list[str], variant: str) -> Path:
    # A daemon that starts meanwhile must find the old object or the new, never a part.
    partial = OBJECTS / f"partial-{os.getpid()}-{variant}.bpf.o"
    # The prefix map keeps the build folder's name out of the object's line information.
    command = [*cc, *FLAGS, *VARIANTS[variant], f"-fdebug-prefix-map={ROOT}=.", "-c", SOURCE]
    if subprocess.run([*command, "-o", partial], cwd=ROOT).returncode:
        sys.exit(f"{SOURCE} did not compile for {variant}; see the messages above.")
    return partial.replace(OBJECTS / f"agentwatch.{variant}.bpf.o")


def compile_loop() -> list[Path]:
    """For this machine alone: a clang can seldom link for another."""
    machine = platform.machine()
    if sys.platform != "linux" or machine not in VARIANTS:
        return []
    return [compile_native(name, machine) for name in NATIVE]


def compile_native(name: str, machine: str, *flags: str) -> Path:
    source, partial = f"native/{name}.c", OBJECTS / f"partial-{os.getpid()}.so"
    command = [*compiler(bpf=False), *NATIVE_FLAGS, *flags, source, "-o", partial]
    if subprocess.run(command, cwd=ROOT).returncode:
        sys.exit(f"{source} did not compile; see the messages above.")
    return partial.replace(OBJECTS / f"{name}.{machine}.so")


def origin(cc: list[str]) -> str:
    """A hash of all that the BPF objects depend on."""
    version = subprocess.run([*cc, "--version"], capture_output=True, check=True).stdout
    sources = [ROOT / "hatch_build.py", *sorted((ROOT / "ebpf").glob("*.[ch]"))]
    return hashlib.sha256(b"\0".join([version, *map(Path.read_bytes, sources)])).hexdigest()


def compile_objects() -> list[Path]:
    """The BPF objects take long, so those of an earlier build are kept if nothing has changed."""
    cc, stamp = compiler(), OBJECTS / "origin"
    OBJECTS.mkdir(exist_ok=True)
    wanted, objects = origin(cc), [OBJECTS / f"agentwatch.{each}.bpf.o" for each in VARIANTS]
    if not all(map(Path.exists, [stamp, *objects])) or stamp.read_text() != wanted:
        stamp.unlink(missing_ok=True)
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(lambda variant: compile_object(cc, variant), VARIANTS))
        stamp.write_text(wanted)
    return [*compile_loop(), *objects]


class BpfBuildHook(BuildHookInterface):  # type: ignore[type-arg]
    def dependencies(self) -> list[str]:
        # One series only: whether the verifier accepts a program depends on its compiler.
        return [] if system_clang() else ["ziglang~=0.15.2"]

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        build_data["artifacts"] += [f"/{path.relative_to(ROOT)}" for path in compile_objects()]


if __name__ == "__main__":
    compile_objects()
