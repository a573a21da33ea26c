"""How the authors' checkpoints name the tensors of a network."""

import re
from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True, eq=False)
class PublishedKeys:
    """The translation between a network's state dict and its authors'."""

    names: Mapping[str, str]
    """Our name and theirs for parts of a key, read from the left and longest first. Other parts are the same."""
    sizes: Mapping[str, tuple[str, int]]
    """For an argument of the network, the published key and the axis whose length it is."""
    unused: str | None = None
    """A pattern that finds the published keys on which no output depends."""

    def translate(self, key: str) -> str:
        """Return the authors' key for one of ours."""
        parts = "|".join(map(re.escape, sorted(self.names, key=len, reverse=True)))
        return re.sub(rf"\b(?:{parts})\b", lambda match: self.names[match[0]], key)

    def ignores(self, key: str) -> bool:
        """Return whether a published key has no counterpart here."""
        return self.unused is not None and re.search(self.unused, key) is not None
