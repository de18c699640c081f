"""Position schemes. Importing a family's file registers its schemes."""

from locant.positions import (
    absolute,
    bias,
    fire,
    grid,
    quadratic,
    rotary,
    shaw,
    stochastic,
    transformer_xl,
    tree,
)

__all__ = [
    "absolute",
    "bias",
    "fire",
    "grid",
    "quadratic",
    "rotary",
    "shaw",
    "stochastic",
    "transformer_xl",
    "tree",
]
