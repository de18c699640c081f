"""How a check ends. One that passes returns what it measured."""

from typing import Any

import jax
import numpy as np

# Relative errors. float32 rounds at 6e-8, and TF32, which a GPU would take for it, at 5e-4.
ALLOWED = {"float32": 1e-4, "bfloat16": 0.05}


class Failed(Exception):
    pass


class Skipped(Exception):
    pass


def relative_error(found: Any, expected: Any) -> float:
    """|found - expected| / |expected|, with all of a tree's arrays as one vector."""
    ours, theirs = (
        np.concatenate([np.asarray(x, np.float64).ravel() for x in jax.tree.leaves(tree)])
        for tree in (found, expected)
    )
    return float(np.linalg.norm(ours - theirs) / np.linalg.norm(theirs))


def within(allowed: float, errors: dict[str, float]) -> str:
    """The errors in words. Fails if one is over the limit, or is not a number."""
    listed = ", ".join(f"{name} {error:.1e}" for name, error in errors.items())
    if not all(error <= allowed for error in errors.values()):
        raise Failed(f"relative errors: {listed}, where {allowed:.1e} is allowed")
    return f"relative errors: {listed}"
