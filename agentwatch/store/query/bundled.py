"""A bundle in place of an installation's store."""

from agentwatch.core.layout import Layout


class BundleLayout(Layout):
    """Has only a store. Its other paths lie beneath that file, so nothing is found there."""

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self.store = self.root
