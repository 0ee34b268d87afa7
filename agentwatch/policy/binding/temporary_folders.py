"""Where programs keep temporary files on this machine."""

from agentwatch.core.paths import absolute, beneath
from agentwatch.policy.binding.disk import Disk
from agentwatch.policy.binding.machine import Machine


def temporary_folders(machine: Machine, disk: Disk) -> tuple[str, ...]:
    """TMPDIR does not count if a new file there could be a start-up file or a program on PATH."""
    folders = [disk.resolve("/tmp"), disk.resolve("/var/tmp")]
    if given := machine.environment.get("TMPDIR"):
        own = disk.resolve(absolute(given, disk.cwd))
        on_path = own in map(disk.resolve, machine.path.split(":"))
        if not on_path and not beneath(disk.resolve(machine.home), own):
            folders.append(own)
    return tuple(dict.fromkeys(folders))
