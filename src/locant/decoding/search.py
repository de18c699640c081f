"""What every search is given, and what it returns."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

Step = Int[Array, ""]
LogProbs = Float[Array, "batch beam vocab"]
Parents = Int[Array, "batch beam"]


class Stepper(Protocol):
    """A model, as a pytree. The first axis of its state's arrays runs sentence by sentence."""

    def step(self, state: Any, last: Int[Array, "batch beam"], t: Step) -> tuple[LogProbs, Any]:
        """The log-probabilities of token t, and the next state."""

    def follow(self, state: Any, parents: Parents) -> Any:
        """Each beam takes over the past of its parent, a beam of the same sentence."""

    def widen(self, state: Any, slots: int) -> Any:
        """Makes room for outputs of so many tokens."""


class Hypotheses(NamedTuple):
    """A search's n outputs for each sentence. One that it did not find has the score -inf."""

    tokens: Int[Array, "batch n slots"]  # 0 after the end
    log_probability: Float[Array, "batch n"]
    score: Float[Array, "batch n"]  # what the search ranks by
    cut: Bool[Array, "batch n"]  # it reached its limit without EOS

    @classmethod
    def blank(cls, batch: int, n: int, slots: int, score: float) -> Self:
        scores = jnp.full((batch, n), score, jnp.float32)
        return cls(
            jnp.zeros((batch, n, slots), jnp.int32), scores, scores, jnp.ones((batch, n), bool)
        )


class Requests(NamedTuple):
    """What a search is asked for, sentence by sentence."""

    limits: Int[Array, " batch"]  # the most tokens, EOS included; 0 skips the sentence
    lines: Int[Array, " batch"]  # where each sentence stands in the input, which seeds its draws

    @classmethod
    def of(cls, members: list[int], rows: int, limits: Sequence[int], lines: Sequence[int]) -> Self:
        """The requests of an input's `members`. With no `lines`, each one's number is its line."""
        requests: Any = np.zeros((2, rows), np.int32)
        for row, i in enumerate(members):
            requests[:, row] = limits[i], lines[i] if lines else i
        return cls(*requests)


class Search(Protocol):
    """A pytree. Its frontier has a row for each sentence, with the fields `last` and `best`."""

    @property
    def beam(self) -> int: ...

    def start(self, requests: Requests, slots: int) -> Any: ...

    def active(self, frontier: Any, t: Step) -> Bool[Array, " batch"]:
        """Once false for a sentence, it stays false and `best` no longer changes."""

    def extend(self, frontier: Any, log_probs: LogProbs, t: Step) -> tuple[Any, Parents]: ...
