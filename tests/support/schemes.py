"""Groups of schemes for tests."""

# These fit any stack, and one another.
SUMMABLE = (
    *("none", "sinusoidal", "learned", "t5", "alibi", "kerple", "fire", "shaw", "grid_relative"),
    *("quadratic", "rotary", "shifted", "randomised", "transformer_xl"),
)
