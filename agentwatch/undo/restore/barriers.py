"""What would make an undo fail half way, found before it begins. It runs as the run's user."""

import os
from collections import Counter
from collections.abc import Iterator

from agentwatch.undo.restore import rights
from agentwatch.undo.restore.contents import size_of
from agentwatch.undo.restore.difference import DiskDifference
from agentwatch.undo.restore.findings import Obstacle
from agentwatch.undo.restore.overlay import Inode, Overlay, path_to

_LARGEST_NAMED = 5


def to_keep(difference: DiskDifference) -> list[tuple[Inode, int]]:
    """The files that the undo destroys, each with the place from which on it does."""
    arriving = Counter(each.inode for each in difference.arrivals)
    leaving = Counter(each.inode for each in difference.departures)
    deleted = [(inode, 0) for inode in leaving - arriving if inode.is_file]
    return list(dict.fromkeys(deleted + [(i, stays_of(i)) for i in difference.rewritten]))


def stays_of(inode: Inode) -> int:
    """How many of its first bytes a file that is rewritten goes on holding."""
    contents = inode.contents
    return contents[0].size if contents and contents[0].source is inode else 0


def to_write_in(difference: DiskDifference) -> list[Inode]:
    """The files and folders on the disk for which the undo needs the right to write."""
    changed = (*difference.departures, *difference.arrivals)
    moved = (each.inode for each in difference.arrivals if each.inode.is_folder)
    inodes = (*(each.slot.folder for each in changed), *moved, *difference.rewritten)
    return [inode for inode in dict.fromkeys(inodes) if inode.found]


def may_write(inode: Inode, pin: int) -> bool:
    return os.access(path_to(pin), os.W_OK | os.X_OK if inode.is_folder else os.W_OK)


def find(
    overlay: Overlay, difference: DiskDifference, max_size: int, kept_in: str
) -> Iterator[Obstacle]:
    for inode in to_write_in(difference):
        with overlay.pinning(inode) as pin:
            if os.statvfs(pin).f_flag & os.ST_RDONLY:
                yield _about(inode, "its file system is read-only")
            elif os.fstat(pin).st_uid != os.geteuid() and not may_write(inode, pin):
                yield _about(inode, "the run's user may not write to it")
    for inode in difference.adjusted:
        if inode.found and inode.found.uid != os.geteuid():
            yield _about(inode, "the run's user does not own it")
    sizes = {i: i.found.size - start for i, start in to_keep(difference) if i.found}
    yield from _beyond(sizes, max_size, "it is too large to keep within undo's max_size")
    free = rights.looking(os.statvfs, kept_in)
    yield from _beyond(sizes, free.f_bavail * free.f_frsize, "the disk has no room to keep it")
    yield from _without_room(overlay, difference)


def _beyond(sizes: dict[Inode, int], room: int, reason: str) -> Iterator[Obstacle]:
    total = sum(sizes.values())
    for inode in sorted(sizes, key=sizes.__getitem__, reverse=True)[:_LARGEST_NAMED]:
        if total > room:
            yield _about(inode, f"{reason}, so move it away or delete it first")
        total -= sizes[inode]


def _without_room(overlay: Overlay, difference: DiskDifference) -> Iterator[Obstacle]:
    """Room that the undo frees does not count, as it may come too late."""
    near = {folder: folder for folder in overlay.found.values()}  # a file on its file system
    growth = {i: size_of(i.contents or ()) - i.found.size for i in difference.rewritten if i.found}
    for slot, inode, _ in difference.arrivals:
        if not inode.found:
            near[inode], growth[inode] = near[slot.folder], size_of(inode.contents or ())
    needs: Counter[int] = Counter()
    example = {}
    for inode, size in growth.items():
        found = near[inode].found
        assert found
        needs[found.device] += max(0, size)
        example[found.device] = near[inode]
    for device, size in needs.items():
        with overlay.pinning(example[device]) as pin:
            free = os.statvfs(pin)
        if free.f_blocks and size > free.f_bavail * free.f_frsize:
            yield _about(example[device], f"its disk has no room for the {size:,} bytes to restore")


def _about(inode: Inode, reason: str) -> Obstacle:
    return Obstacle(os.fsdecode(inode.path_on_disk()), reason)
