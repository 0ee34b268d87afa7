"""Root folders for the guests that cannot use this machine's: a new Debian, and one for arm64."""

import hashlib
import shutil
import subprocess
import sys
from pathlib import Path

import hatch_build
from tests.guest import packages
from tests.guest.machine import check_host
from tests.guest.packages import GuestError

_UV = Path(sys.executable).with_name("uv")
# What `scripts/setup quick` wants. Unpacking these under emulation would take long.
_FRESH = (
    *("systemd", "dbus", "sudo", "python3-venv", "curl", "ca-certificates"),
    *("clang", "gcc", "libc6-dev", "make", "git", "openssh-client", "iproute2", "procps", "zsh"),
)
_LEFT_TO_SETUP = "libbpf1"
_ARM64 = (
    *("busybox-static", "base-files", "base-passwd", "bash", "dash", "coreutils", "findutils"),
    *("grep", "sed", "tar", "gzip", "diffutils", "util-linux", "mount", "libc-bin", "netbase"),
    *("python3", "libbpf1", "gcc", "libc6-dev", "git", "curl", "iproute2", "procps"),
)
_ARM64_TESTS = ("pytest", "pytest-timeout", "hypothesis")


def fresh(cache: Path) -> Path:
    """Its apt knows one source, a folder, since the guest has no network."""

    def fill(root: Path) -> None:
        _bootstrap(root, "minbase", "amd64", _FRESH)
        (offered := root / "srv/packages").mkdir()
        _do("apt-get", "download", _LEFT_TO_SETUP, cwd=offered)
        (offered / "Packages").write_text(_do("dpkg-scanpackages", ".", cwd=offered))
        (root / "etc/apt/sources.list").write_text("deb [trusted=yes] file:/srv/packages ./\n")

    check_host({"dpkg-scanpackages": "dpkg-dev"})
    return packages.cached(cache / "root-fresh", fill)


def wheels(cache: Path, checkout: Path) -> Path:
    """All that pip needs for agentwatch and its tests."""

    def fill(folder: Path) -> None:
        wanted = _do(_UV, "pip", "compile", "--extra", "dev", "pyproject.toml", cwd=checkout)
        (folder / "wanted.txt").write_text(wanted + "editables\n")
        _do(sys.executable, "-m", "pip", "download", "--requirement", "wanted.txt", cwd=folder)

    return packages.cached(cache / f"wheels-{_digest(checkout)}", fill)


def arm64(cache: Path) -> Path:
    """The packages are only unpacked, as this machine cannot run their scripts."""

    def fill(root: Path) -> None:
        _bootstrap(root, "extract", "arm64", _ARM64)
        for name in ("passwd", "group"):
            shutil.copy(root / f"usr/share/base-passwd/{name}.master", root / "etc" / name)
        shutil.copy(root / "usr/share/libc-bin/nsswitch.conf", root / "etc")
        (root / "usr/bin/cc").symlink_to("gcc")

        (library,) = root.glob("usr/lib/python3.*")
        _do("/usr/bin/python3", "-m", "compileall", "-qq", "-s", root, "-p", "/", library)

    return packages.cached(cache / "root-arm64", fill)


def arm64_python(cache: Path, checkout: Path) -> Path:
    """An environment that has this checkout, with its C built for arm64."""
    home = cache / f"venv-arm64-{_digest(checkout)}"

    def fill(folder: Path) -> None:
        _do("/usr/bin/python3", "-m", "venv", "--without-pip", folder)
        _do(
            *(_UV, "pip", "install", "--python", folder, "--compile-bytecode", "--link-mode=copy"),
            *("--python-platform", "aarch64-manylinux_2_36", "--only-binary", ":all:"),
            *("--requirement", checkout / "pyproject.toml", *_ARM64_TESTS),
        )
        (site,) = folder.glob("lib/python3.*/site-packages")
        (site / "agentwatch.pth").write_text(f"{checkout}\n")
        own = Path(sys.executable).with_name("agentwatch").read_text().partition("\n")[2]
        (folder / "bin/agentwatch").write_text(f"#!{home}/bin/python\n{own}")
        (folder / "bin/agentwatch").chmod(0o755)

    check_host({"ld.lld": "lld"})
    for name in hatch_build.NATIVE:
        hatch_build.compile_native(name, "aarch64", "--target=aarch64-linux", "-fuse-ld=lld")
    return packages.cached(home, fill) / "bin/python"


def _bootstrap(root: Path, variant: str, arch: str, wanted: tuple[str, ...]) -> None:
    check_host({"mmdebstrap": "mmdebstrap"})
    sources = packages.sources()
    suite = min((line.split()[2] for line in sources), key=len)
    options = [f"--variant={variant}", f"--architectures={arch}", f"--include={','.join(wanted)}"]
    if variant == "extract":
        options.append("--hook-dir=/usr/share/mmdebstrap/hooks/merged-usr")
    _do("mmdebstrap", *options, suite, root, *sources)


def _digest(checkout: Path) -> str:
    named = bytes(checkout) + (checkout / "pyproject.toml").read_bytes()
    return hashlib.sha256(named).hexdigest()[:12]


def _do(*command: str | Path, cwd: Path | None = None) -> str:
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    if done.returncode:
        raise GuestError(f"{Path(command[0]).name} failed:\n{done.stderr[-3000:]}")
    return done.stdout
