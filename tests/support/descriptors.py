"""What a running process has open."""

import os
from contextlib import suppress
from pathlib import Path


def open_in(pid):
    """As /proc names them. One that is closed meanwhile is left out."""
    found = set()
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            found.add(os.readlink(link))
    return found
