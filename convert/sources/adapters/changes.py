"""What an adapter does to its base, whichever program saved it."""

from dataclasses import dataclass, field

from convert.tensors.lazy import Lazy
from convert.tensors.low_rank import LowRank


@dataclass(frozen=True)
class Changes:
    """Each by the name of the base's tensor. Of two tied matrices, only a change in place reaches both."""

    updates: dict[str, LowRank] = field(default_factory=dict)
    magnitudes: dict[str, tuple[Lazy, bool]] = field(default_factory=dict)  # DoRA's, and whether they are the rows'.
    in_place: dict[str, Lazy] = field(default_factory=dict)
    copies: dict[str, Lazy] = field(default_factory=dict)
    token_rows: dict[str, tuple[list[int], Lazy]] = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)  # Where its tensors are not those that its config targets.

    @property
    def names(self) -> set[str]:
        return {*self.updates, *self.magnitudes, *self.in_place, *self.copies, *self.token_rows}
