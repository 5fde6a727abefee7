"""Kleene's three-valued logic on arrays: a rule holds, fails or is unknown."""

from dataclasses import dataclass

import numpy as np

from ..study.language.functions import Array


@dataclass(frozen=True)
class TruthValues:
    """Two Boolean arrays of one shape, never both set. Where neither is, the value is unknown."""

    holds: Array
    fails: Array

    @classmethod
    def certain(cls, holds: Array) -> "TruthValues":
        """Values that are all known."""
        return cls(holds, ~holds)

    @classmethod
    def from_numbers(cls, numbers: Array) -> "TruthValues":
        """Read the study language's values, in which 0 is false, NaN unknown and any other number true."""
        return cls(np.abs(numbers) > 0, numbers == 0)

    def as_numbers(self) -> Array:
        """The values as the study language reads them."""
        return np.where(self.unknown, np.nan, self.holds)

    def as_flags(self) -> Array:
        """The values as a stored column."""
        return np.where(self.unknown, np.int8(-1), self.holds.astype(np.int8))

    @property
    def unknown(self) -> Array:
        return np.asarray(~(self.holds | self.fails))

    def __getitem__(self, index: object) -> "TruthValues":
        return TruthValues(self.holds[index], self.fails[index])  # type: ignore[call-overload]

    def __and__(self, other: "TruthValues") -> "TruthValues":
        return TruthValues(self.holds & other.holds, self.fails | other.fails)

    def __or__(self, other: "TruthValues") -> "TruthValues":
        return TruthValues(self.holds | other.holds, self.fails & other.fails)

    def __invert__(self) -> "TruthValues":
        return TruthValues(self.fails, self.holds)

    def unknown_where(self, condition: Array) -> "TruthValues":
        """The same values, but unknown wherever the Boolean `condition` is set."""
        return TruthValues(self.holds & ~condition, self.fails & ~condition)

    def false_if_unknown(self, condition: Array) -> "TruthValues":
        """The same values, with the unknown ones false wherever the Boolean `condition` is set."""
        fails = self.fails | (condition & ~self.holds)
        return TruthValues(np.broadcast_to(self.holds, fails.shape), fails)

    def differs_from(self, other: "TruthValues") -> Array:
        """Where the two are not the same one of the three values."""
        return np.asarray((self.holds != other.holds) | (self.fails != other.fails))
