"""A bundle in place of an installation's store."""

import os

from agentwatch.core.layout import Layout


class BundleLayout(Layout):
    """Has only a store. Its other paths lie where nothing can be, or be made."""

    def __init__(self, path: str) -> None:
        super().__init__("/proc/agentwatch-bundle")
        self.store = os.path.realpath(path)
