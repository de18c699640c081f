"""What the declaration of a key says: its meaning, who reads it, and when it may change."""

import dataclasses
from collections.abc import Callable
from typing import Annotated, Any, Literal, NamedTuple

from locant.config.values import Bound, Limit

Count = Annotated[int, Bound("at least 1", lambda n: n >= 1)]
Natural = Annotated[int, Bound("from 0 to 2147483647", lambda n: 0 <= n < 2**31)]
Positive = Annotated[float, Bound("above 0", lambda x: x > 0)]
NonNegative = Annotated[float, Bound("at least 0", lambda x: x >= 0)]
Fraction = Annotated[float, Bound("at least 0 and below 1", lambda x: 0 <= x < 1)]
Share = Annotated[float, Bound("from 0 to 1", lambda x: 0 <= x <= 1)]

MAX_LENGTH = Limit(2**22)
MOST_RUNS = 10_000  # in one launch of a sweep
Length = Annotated[Count, MAX_LENGTH]  # in tokens
Layers = Annotated[Count, Limit(2**10)]
Seeds = Annotated[Count, Limit(MOST_RUNS)]

# A key names the trait that it needs, and a task's description claims the traits that it has.
Trait = Literal[
    "encoder",
    "decoder",
    "encoder_decoder",
    "decoder_only",
    "text",  # the input is tokens of a vocabulary
    "token_outputs",  # and so is the output
    "sentence_pairs",
    "documents",
    "windows",
    "extracts",
    "prompts",
    "masking",
    "labelled_text",
    "patches",
]
Condition = Callable[[Any], bool]  # on the whole Config


class Clash(NamedTuple):
    """A condition under which a key must keep its default."""

    holds: Condition
    complaint: str  # follows the key's name


class Key(NamedTuple):
    """A key's meaning and rules. Its default and range are those of its dataclass field."""

    meaning: str
    # A value other than the default is refused where one of these is not met:
    needs: Trait | None = None
    architectures: tuple[str, ...] = ()  # if empty, any
    clash: Clash | None = None
    # The key does nothing here, but is accepted, since a recipe or another variant sets it:
    idle_without: Trait | None = None
    idle_if: Condition | None = None
    # Whether a stored run may go on with another value, and whether its results then still stand.
    resume: Literal["fixed", "may_change", "same_results"] = "fixed"
    # Whether the same weights would mean something else under another value.
    bound_to_weights: bool = False
    # Whether only the final scoring reads it, so that neither the weights nor their choice change.
    scoring: bool = False
    # Whether its default depends on other keys. The task's `Description.defaults` then gives it.
    derived: bool = False


def key(default: Any, meaning: str, **rules: Any) -> Any:
    """Declares a key, as a dataclass field. `rules` are the fields of `Key`."""
    return dataclasses.field(default=default, metadata={"key": Key(meaning, **rules)})
