"""What every search is given, and what it returns."""

from collections.abc import Callable
from typing import Any, NamedTuple

from jaxtyping import Array, Bool, Float, Int

# step(state, last tokens, t) gives the log-probabilities of token t, and the next state.
# Every array of the state has a row for each beam of each sentence, sentence by sentence.
Step = Callable[
    [Any, Int[Array, "batch beam"], Int[Array, ""]], tuple[Float[Array, "batch beam vocab"], Any]
]


class Problem(NamedTuple):
    step: Step
    state: Any
    limits: Int[Array, " batch"]  # the most tokens for each sentence, EOS included; 0 skips it
    slots: int  # no limit is higher
    bos: int
    eos: int


class Hypotheses(NamedTuple):
    tokens: Int[Array, "batch slots"]  # 0 after the end
    log_probability: Float[Array, " batch"]
    cut: Bool[Array, " batch"]  # it reached its limit without EOS
