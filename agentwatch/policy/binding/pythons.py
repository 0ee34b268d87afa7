"""Where a Python interpreter will look for code, worked out as `getpath` and `site` would."""

import glob
import os
import re
from collections import deque
from collections.abc import Iterator

from agentwatch.core.paths import absolute, beneath
from agentwatch.policy.binding.disk import Disk, entries, head
from agentwatch.policy.binding.found import Found, listing
from agentwatch.policy.binding.machine import Machine

# Landlock takes a rule for each file, so past this many the rest are granted by pattern.
MAX_MODULES = 400
_MAX_FOLDERS = 200
_SHARED_PREFIXES = ("/", "/usr", "/usr/local")
_MODULE = re.compile(r"[^.]+\.(pyc?|([\w-]+\.)?so)")
_METADATA = (".dist-info", ".egg-info")


class Installation:
    """One interpreter's standard library, environment and packages."""

    def __init__(self, interpreter: str, machine: Machine, disk: Disk) -> None:
        self.trees: list[str] = []
        self.sites: list[str] = []
        self._disk = disk
        real = disk.resolve(interpreter)
        named = re.search(r"[0-9]\.[0-9]+t?", os.path.basename(real))
        self._library = "python" + (named[0] if named else "3.*")
        settings = self._environment(interpreter)
        home = machine.environment.get("PYTHONHOME", "").partition(":")[0]
        for start in filter(None, (home, settings.get("home"), os.path.dirname(real))):
            if self._base(disk.resolve(start)):
                break
        if not settings or settings.get("include-system-site-packages", "").lower() == "true":
            user = machine.environment.get("PYTHONUSERBASE", machine.home + "/.local")
            self.trees += self._add_sites(user)

    def has(self, package: str) -> bool:
        return any(os.path.isdir(f"{folder}/{package}") for folder in self.sites + self.linked())

    def linked(self) -> list[str]:
        """Folders that `.pth` files add to sys.path, as editable installs do."""
        found = [
            absolute(line.strip(), site)
            for site in self.sites
            for file in _glob(site, "*.pth")
            for line in head(file, 1 << 16).splitlines()
            if line.strip() and not line.startswith(("#", "import ", "import\t"))
        ]
        return [self._disk.resolve(folder) for folder in found if os.path.isdir(folder)]

    def mapped(self) -> list[str]:
        """Packages that the import hooks of setuptools and `editables` load from elsewhere."""
        found = [
            path
            for site in self.sites
            for hook in _glob(site, "_*editable*.py")
            for line in head(hook, 1 << 16).splitlines()
            if line.startswith(("MAPPING", "F.map_module"))
            for path in re.findall(r"""['"](/[^'"]+)['"]""", line)
        ]
        paths = [path.removesuffix("/__init__.py") for path in found]
        return [name for path in paths for name in (path, path + ".py") if os.path.exists(name)]

    def _environment(self, interpreter: str) -> dict[str, str]:
        folder = os.path.dirname(interpreter)
        for root in (folder, os.path.dirname(folder)):
            if text := head(root + "/pyvenv.cfg"):
                self.trees += [root + "/pyvenv.cfg", *_glob(root, "lib"), *_glob(root, "lib64")]
                self._add_sites(root)
                pairs = (line.partition("=") for line in text.splitlines())
                return {key.strip().lower(): value.strip() for key, _, value in pairs}
        return {}

    def _base(self, prefix: str) -> bool:
        while not (marks := _glob(prefix, f"lib*/{self._library}/os.py*")):
            if prefix == "/":
                return False
            prefix = os.path.dirname(prefix)
        self._library = os.path.basename(os.path.dirname(marks[-1]))
        if prefix in _SHARED_PREFIXES:
            for shared in ("/usr", "/usr/local"):
                self.trees += _glob(shared, f"lib*/{self._library}") + self._add_sites(shared)
            self.trees += _glob("/etc", self._library) + _glob("/etc", "python3")
        else:  # its own shared libraries, certificates and time zones are there too, as in conda
            for part in ("lib", "lib64", "ssl/c*", "ssl/openssl.cnf", "share/zoneinfo"):
                self.trees += _glob(prefix, part)
            self._add_sites(prefix)
        return True

    def _add_sites(self, prefix: str) -> list[str]:
        found = _glob(prefix, f"lib*/{self._library}/*-packages")
        found += _glob(prefix, "lib/python3/dist-packages")
        self.sites += found
        return found


def _glob(folder: str, pattern: str) -> list[str]:
    return sorted(glob.glob(os.path.join(glob.escape(folder), pattern)))


def modules(top: str, *, data: bool) -> Iterator[Found]:
    """What `import` can load from a folder on sys.path; with `data`, packages come whole.

    Symlinks are left out: an agent that could write here in one run could plant one for the next.
    """
    yield listing(top)
    files = 0
    pending = deque([(top, 0)])  # and how many levels it is below the last sign of Python code
    for _ in range(_MAX_FOLDERS):
        if not pending:
            return
        folder, distance = pending.popleft()
        found = entries(folder)
        code = [e.path for e in found if _MODULE.fullmatch(e.name) and _plain_file(e)]
        package = folder != top and folder + "/__init__.py" in code
        if package and data:
            yield Found(folder)
            continue
        if code:
            yield from map(listing, _lineage(folder, top))
            files += len(code)
        if files <= MAX_MODULES:
            yield from (Found(path, "") for path in code)
        elif code:
            yield from (Found(folder, pattern) for pattern in ("*.py", "*.so"))
        for entry in found:
            if not entry.is_dir(follow_symlinks=False):
                continue
            if entry.name == "__pycache__" or (folder == top and entry.name.endswith(_METADATA)):
                yield Found(entry.path)
            elif entry.name.isidentifier() and (code or distance < 2) and _importable(entry):
                pending.append((entry.path, 1 if code else distance + 1))
    for folder, _ in pending:
        if os.path.isfile(folder + "/__init__.py"):
            yield from (Found(folder, rest) for rest in ("", "**/*.py", "**/*.pyc", "**/*.so"))


def _plain_file(entry: os.DirEntry[str]) -> bool:
    return entry.is_file(follow_symlinks=False)


def _importable(folder: os.DirEntry[str]) -> bool:
    if folder.name == "node_modules" or folder.path in ("/proc", "/sys", "/dev"):
        return False
    return not os.path.exists(folder.path + "/pyvenv.cfg")


def _lineage(folder: str, top: str) -> Iterator[str]:
    while folder != top and beneath(folder, top):
        yield folder
        folder = os.path.dirname(folder)
