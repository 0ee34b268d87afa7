"""The distribution's kernel and its headers, unpacked into a cache and never installed."""

import fcntl
import lzma
import re
import shutil
import subprocess
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

_XZ_MAGIC = b"\xfd7zXZ\x00"


class GuestError(Exception):
    """The guest could not be prepared, or did not finish."""


def kernel(
    cache: Path, suite: str | None = None, series: str | None = None, arch: str = "amd64"
) -> Path:
    """The folder that holds the kernel's packages, and `image`, which QEMU boots.

    `suite` is one of Debian's, such as `trixie-backports`, in place of this machine's own.
    `series` is one that the suite has beside its usual kernel, such as `6.12`.
    """

    def fill(folder: Path) -> None:
        is_own = not suite and arch == "amd64"
        apt = [] if is_own else _apt_options(suite, arch, folder / "apt")
        _unpack(_versioned_dependencies(_image_metapackage(series, arch, apt), apt), folder, apt)
        shutil.rmtree(folder / "apt", ignore_errors=True)
        (packed,) = folder.rglob("vmlinuz*")
        (folder / "image").write_bytes(_uncompressed(packed.read_bytes()))

    name = filter(None, ["kernel", suite, series, arch != "amd64" and arch])
    return cached(cache / "-".join(name), fill)


def sources(suite: str | None = None) -> list[str]:
    """Lines for apt: this machine's Debian sources, or that suite from the same mirror."""
    form = f"deb $(REPO_URI) {suite or '$(CODENAME)'} main"
    labels = ["Debian"] if suite else ["Debian", "Debian-Security"]
    lines = [
        line
        for label in labels
        for line in subprocess.check_output(
            ["apt-get", "indextargets", "--format", form, f"Label: {label}"], text=True
        ).splitlines()
    ]
    if not lines:
        raise GuestError("this guest needs a Debian mirror among apt's sources")
    return sorted(set(lines))


def release(kernel_folder: Path) -> str:
    return next(kernel_folder.glob("boot/vmlinuz-*")).name.removeprefix("vmlinuz-")


def headers(cache: Path, kernel_release: str) -> Path:
    package = f"linux-headers-{kernel_release}"
    return cached(
        cache / package,
        lambda folder: _unpack([package, *_versioned_dependencies(package)], folder),
    )


def modules(kernel_folder: Path, names: Iterable[str]) -> dict[str, bytes]:
    """The named modules and what they depend on, in an order in which they load."""
    paths = kernel_folder.rglob("*.ko*")
    files = {path.name.split(".")[0].replace("-", "_"): path for path in paths}
    ordered: dict[str, bytes] = {}

    def add(name: str) -> None:
        if name in ordered or name not in files:  # no file: it is built in
            return
        image = _read_module(files[name])
        depends = re.search(rb"\0depends=([\w,-]*)\0", image)
        for needed in depends[1].decode().replace("-", "_").split(",") if depends else ():
            add(needed)
        ordered[name] = image

    for name in names:
        add(name)
    return ordered


def _read_module(path: Path) -> bytes:
    if path.suffix == ".xz":
        return lzma.decompress(path.read_bytes())
    if path.suffix == ".zst":
        return subprocess.check_output(["zstd", "-dc", path])
    return path.read_bytes()


def _uncompressed(packed: bytes) -> bytes:
    """QEMU boots the ELF inside directly, which saves unpacking it under emulation."""
    start = packed.find(_XZ_MAGIC, 0, 1 << 16)
    return lzma.LZMADecompressor().decompress(packed[start:]) if start >= 0 else packed


def cached(folder: Path, fill: Callable[[Path], None]) -> Path:
    folder.parent.mkdir(parents=True, exist_ok=True)
    with open(folder.parent / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            partial = folder.with_name("partial")
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            fill(partial)
            partial.rename(folder)
    return folder


def _apt_options(suite: str | None, arch: str, folder: Path) -> list[str]:
    """Lists of apt's for that suite and architecture alone."""
    (folder / "lists/partial").mkdir(parents=True)
    (folder / "sources.list").write_text("\n".join([*sources(suite), ""]))
    settings = {
        "APT::Architecture": arch,
        "APT::Architectures": arch,
        "Dir::Etc::sourcelist": folder / "sources.list",
        "Dir::Etc::sourceparts": "-",
        "Dir::State::lists": folder / "lists",
        "Dir::State::status": "/dev/null",
        "Dir::Cache": folder,
    }
    options = [f"-o{name}={value}" for name, value in settings.items()]
    update = subprocess.run(["apt-get", *options, "update"], capture_output=True, text=True)
    if update.returncode:
        raise GuestError(f"could not list the packages of {suite or arch}:\n{update.stderr}")
    return options


def _image_metapackage(series: str | None, arch: str, apt: Sequence[str]) -> str:
    usual = [f"linux-image-{arch}", "linux-image-virtual"]  # Debian's, Ubuntu's
    names = [f"linux-image-{series}-{arch}"] if series else usual
    for name in names:
        if _versioned_dependencies(name, apt):
            return name
    raise GuestError(f"apt knows no {names[0]}. Run: sudo apt-get update")


def _versioned_dependencies(package: str, apt: Sequence[str] = ()) -> list[str]:
    """What `package` needs, at any depth, among the packages of one kernel release."""
    listing = subprocess.run(
        ["apt-cache", *apt, "depends", package], capture_output=True, text=True
    )
    pattern = r"^ +Depends: (linux-(?:image|binary|modules|headers)-\d\S+)$"
    direct = re.findall(pattern, listing.stdout, re.MULTILINE)
    return sorted(
        {*direct, *(deep for name in direct for deep in _versioned_dependencies(name, apt))}
    )


def _unpack(packages: list[str], folder: Path, apt: Sequence[str] = ()) -> None:
    fetch = subprocess.run(
        ["apt-get", *apt, "download", *packages], cwd=folder, capture_output=True, text=True
    )
    if fetch.returncode:
        raise GuestError(
            f"could not download {' '.join(packages)}:\n{fetch.stderr}"
            f"Run `sudo apt-get update`, delete {folder.parent} and try again."
        )
    for archive in list(folder.glob("*.deb")):
        subprocess.run(["dpkg-deb", "-x", archive, folder], check=True)
        archive.unlink()
