"""A message's headers, read once. h11's own sequence is slow to walk."""

import h11

Headers = list[tuple[bytes, bytes]]


class HeaderFields:
    def __init__(self, event: h11.Request | h11.Response | h11.InformationalResponse) -> None:
        self.raw: Headers = event.headers.raw_items()
        self.by_name: dict[bytes, list[bytes]] = {}  # in lower case
        for name, text in self.raw:
            self.by_name.setdefault(name.lower(), []).append(text)

    def words(self, name: bytes) -> list[bytes]:
        """Of a header that is a list, in lower case."""
        texts = self.by_name.get(name)
        return [word.strip() for word in b",".join(texts).lower().split(b",")] if texts else []

    def without(self, names: set[bytes]) -> Headers:
        if names.isdisjoint(self.by_name):
            return list(self.raw)
        return [each for each in self.raw if each[0].lower() not in names]
