"""What a run records of a plug-in's code, and whether two such records describe the same code."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

# The output of `positions.fingerprint`, for one stack.
Fingerprint = Mapping[str, Any]
Projections = Mapping[str, list[float]]

_ROUNDING = 2e-6  # of the inputs, from which a hook's effect is a difference


@dataclass(frozen=True)
class Code:
    """One scheme, loss or metric, as a run used it."""

    # Of the definition and of all the user's code that it refers to. Formats 1 and 2 lack it.
    sha256: str | None
    # Of the definition's text alone, which is what formats 1 and 2 recorded.
    definition_sha256: str
    # For a scheme, what it computes in each stack on fixed inputs.
    fingerprints: Mapping[str, Fingerprint] | None = None

    def matches(self, other: "Code") -> bool:
        """Whether both compute the same. Their fingerprints must be of the same model config."""
        first, second = self.fingerprints or {}, other.fingerprints or {}
        if not first or first.keys() != second.keys():
            return self.has_same_source(other)
        pairs = [(first[stack], second[stack]) for stack in first]
        # The tolerance follows from the longest position that was probed.
        if any(old["tolerance"] != new["tolerance"] for old, new in pairs):
            return self.has_same_source(other)
        if not all(_same_outputs(*pair) for pair in pairs):
            return False
        # Fixed inputs can miss an edit that acts on one position, but the traced program cannot.
        return self.has_same_source(other) or all(_same_program(*pair) for pair in pairs)

    def has_same_source(self, other: "Code") -> bool:
        if self.sha256 and other.sha256:
            return self.sha256 == other.sha256
        return self.definition_sha256 == other.definition_sha256

    def has_same_weights(self, other: "Code") -> bool:
        """Whether a checkpoint of one fits the other, as far as their fingerprints show."""
        first, second = self.fingerprints or {}, other.fingerprints or {}
        return all(
            first[stack]["weights"] == second[stack]["weights"] for stack in {*first} & {*second}
        )


def _same_outputs(old: Fingerprint, new: Fingerprint) -> bool:
    def close(part: str) -> bool:
        return _are_close(old[part], new[part], old["tolerance"])

    # Another version of JAX or Flax may draw other numbers from the same key.
    same_draws = close("drawn") or not close("generator")
    same_form = all(old[part] == new[part] for part in ("weights", "goes_first"))
    return same_form and close("fixed") and same_draws


def _same_program(old: Fingerprint, new: Fingerprint) -> bool:
    """Programs compare only if the same versions of locant, JAX and Flax traced them."""
    return old.get("traced_by") != new.get("traced_by") or old.get("program") == new.get("program")


def _are_close(old: Projections, new: Projections, tolerance: float) -> bool:
    """A hook that has no effect has no entry, which stands for zeros."""
    for name, values in {**old, **new}.items():
        before, after = (each.get(name, [0.0] * len(values)) for each in (old, new))
        if math.dist(before, after) > tolerance * math.hypot(*before) + _ROUNDING:
            return False
    return True
