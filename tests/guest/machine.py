"""Boots a kernel in QEMU over a read-only view of this machine's files, and runs one command."""

import platform
import shlex
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from tests.guest import packages
from tests.guest.packages import GuestError

_HERE = Path(__file__).parent
_TOOLS = {"busybox": "busybox-static", "cpio": "cpio"}
# QEMU's program and its package, the machine, and its console.
_MACHINES = {
    "amd64": ("qemu-system-x86_64", "qemu-system-x86", ["-cpu", "Nehalem"], "ttyS0"),
    "arm64": (
        "qemu-system-aarch64",
        "qemu-system-arm",
        ["-M", "virt", "-cpu", "cortex-a72"],
        "ttyAMA0",
    ),
}
# The guest has no modprobe, so whatever a test needs is loaded at boot.
_MODULES = (
    *("virtio_pci", "virtio_console", "9pnet_virtio", "9p", "overlay"),
    *("veth", "dummy", "unix_diag"),
)
_KERNEL_ARGUMENTS = (
    *("quiet", "panic=-1", "oops=panic", "cryptomgr.notests", "tsc=reliable"),
    # With the same addresses in every process, QEMU translates Python and libc once.
    "norandmaps",
    # Emulation does not speculate, and the defences against it make each syscall dearer.
    "mitigations=off",
)


@dataclass(frozen=True)
class Guest:
    command: list[str]
    cwd: Path
    environment: dict[str, str]
    shown: list[Path]
    bpf_lsm: bool
    headers: bool
    btf: bool
    cpus: int
    time_limit: float
    suite: str | None = None
    preempt: str | None = None
    series: str | None = None
    arch: str = "amd64"
    root: Path | None = None  # in place of this machine's. The guest may change it, in memory.
    systemd: bool = False  # as process 1

    def run(self, cache: Path) -> int:
        """The command's exit status. Its output goes to ours as it comes."""
        program, package, *_ = _MACHINES[self.arch]
        check_host({program: package, **_TOOLS})
        kernel = packages.kernel(cache, self.suite, self.series, self.arch)
        with tempfile.TemporaryDirectory(prefix="agentwatch-guest-") as name:
            scratch = Path(name)
            self._pack_initramfs(cache, kernel, scratch)
            # At the end of its input QEMU would disconnect the output too.
            qemu = subprocess.Popen(self._qemu(kernel, scratch), stdin=subprocess.PIPE)
            try:
                qemu.wait(self.time_limit)
                problem = "the guest stopped before its command ended"
            except subprocess.TimeoutExpired:
                problem = f"the guest was still running after {self.time_limit:g} s (--timeout)"
            finally:
                qemu.kill()
                qemu.communicate()
            status = _read(scratch / "status").strip()
            if not status:
                raise GuestError(f"{problem}. Its console:\n{_read(scratch / 'console')[-6000:]}")
            return int(status)

    def _pack_initramfs(self, cache: Path, kernel: Path, scratch: Path) -> None:
        tree = scratch / "tree"
        (tree / "modules").mkdir(parents=True)
        for number, (name, image) in enumerate(packages.modules(kernel, _MODULES).items()):
            (tree / "modules" / f"{number:02}-{name}.ko").write_bytes(image)
        busybox = self.root / "bin/busybox" if self.arch != "amd64" else shutil.which("busybox")
        for source in (_HERE / "init", _HERE / "job", busybox):
            shutil.copy(source, tree)
        settings = {"own_root": self.root or "", "systemd": "yes" if self.systemd else ""}
        lines = [f"{name}={shlex.quote(str(value))}\n" for name, value in settings.items()]
        (tree / "settings").write_text("".join(lines))
        (tree / "mounts").write_text("\n".join(self._mounts(cache, kernel)) + "\n")
        variables = [f"{name}={value}" for name, value in self.environment.items()]
        start = shlex.join(["exec", "/usr/bin/env", "-i", *variables, *self.command])
        (tree / "command").write_text(f"cd {shlex.quote(str(self.cwd))} && {start}\n")
        names = "\n".join(str(path.relative_to(tree)) for path in sorted(tree.rglob("*")))
        with open(scratch / "initramfs", "wb") as archive:
            pack = ["cpio", "--quiet", "-o", "-H", "newc", "-R", "0:0"]
            subprocess.run(pack, input=names.encode(), stdout=archive, cwd=tree, check=True)

    def _mounts(self, cache: Path, kernel: Path) -> list[str]:
        """Lines of shell for `init`, which defines `show`, `overlay` and `$root`."""
        lines = [shlex.join(["show", str(path)]) for path in self.shown]
        if self.headers:
            headers = packages.headers(cache, packages.release(kernel))
            lib = headers / "lib" if (headers / "lib/modules").exists() else headers / "usr/lib"
            lines.append(shlex.join(["overlay", "/usr/src", str(headers / "usr/src")]))
            lines.append(shlex.join(["overlay", str(Path("/lib").resolve()), str(lib)]))
        if not self.btf:
            lines.append("mount -t tmpfs -o ro tmpfs $root/sys/kernel/btf")
        return lines

    def _qemu(self, kernel: Path, scratch: Path) -> list[str]:
        lsm = "lsm=landlock,yama" + (",bpf" if self.bpf_lsm else "")
        preempt = [f"preempt={self.preempt}"] if self.preempt else []
        view = "local,id=host,path=/,readonly=on,security_model=none,multidevs=remap"
        program, _, machine, console = _MACHINES[self.arch]
        return [
            *(program, "-accel", "tcg,tb-size=1024", *machine, "-smp", str(self.cpus)),
            *("-m", "6G" if self.root else "3G", "-rtc", "base=utc,clock=host"),
            *("-nodefaults", "-no-reboot", "-nic", "none", "-display", "none"),
            *("-kernel", f"{kernel}/image", "-initrd", f"{scratch}/initramfs"),
            *("-append", " ".join([f"console={console}", *_KERNEL_ARGUMENTS, lsm, *preempt])),
            *("-fsdev", view, "-device", "virtio-9p-pci,fsdev=host,mount_tag=host"),
            *("-serial", f"file:{scratch}/console", "-device", "virtio-serial-pci"),
            *("-chardev", "stdio,id=output,signal=off"),
            *("-device", "virtserialport,chardev=output,name=output"),
            *("-chardev", f"file,id=status,path={scratch}/status"),
            *("-device", "virtserialport,chardev=status,name=status"),
        ]


def check_host(tools: dict[str, str]) -> None:
    """`tools` has the package of each program that is needed."""
    if platform.machine() != "x86_64":
        raise GuestError("the guest runs this machine's programs, and is x86_64 only")
    if missing := [package for tool, package in tools.items() if not shutil.which(tool)]:
        raise GuestError(f"programs are missing. Run: sudo apt-get install {' '.join(missing)}")


def _read(path: Path) -> str:
    return path.read_text(errors="replace") if path.exists() else ""
