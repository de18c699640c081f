"""What every search is given, and what it returns."""

from typing import Any, NamedTuple, Protocol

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
    tokens: Int[Array, "batch slots"]  # 0 after the end
    log_probability: Float[Array, " batch"]
    cut: Bool[Array, " batch"]  # it reached its limit without EOS


class Search(Protocol):
    """A pytree. Its frontier has a row for each sentence, with the fields `last` and `best`."""

    @property
    def beam(self) -> int: ...

    def start(self, limits: Int[Array, " batch"], slots: int) -> Any:
        """A limit is the most tokens, EOS included, and 0 skips the sentence."""

    def active(self, frontier: Any, t: Step) -> Bool[Array, " batch"]:
        """Once false for a sentence, it stays false and `best` no longer changes."""

    def extend(self, frontier: Any, log_probs: LogProbs, t: Step) -> tuple[Any, Parents]: ...
