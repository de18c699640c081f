"""All that the trainer knows about a job."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Protocol

from jaxtyping import Array, Float, Int, PRNGKeyArray

from locant.config.schema import Config
from locant.data.packing import Cursor
from locant.models.base import Params


class Objective(Protocol):
    """Pure and hashable, so that runs with equal objectives share one compiled step."""

    def init(self, key: PRNGKeyArray) -> Params: ...

    def loss(
        self, params: Params, batch: Any, key: PRNGKeyArray | None, step: Int[Array, ""]
    ) -> tuple[Float[Array, ""], Int[Array, ""]]:
        """The loss summed over the batch's real tokens, and their number.

        With no key nothing is random, and the loss is the plain one that evaluation reports.
        """

    def __hash__(self) -> int: ...


class Validation(NamedTuple):
    metrics: dict[str, float]
    merit: list[float]  # higher is better; later entries break ties


class Task(Protocol):
    @property
    def objective(self) -> Objective: ...

    @property
    def rows(self) -> int:
        """Of a whole batch, over all processes."""

    @property
    def dtype(self) -> str:
        """Of the matrix products."""

    @property
    def step_flops(self) -> int: ...

    @property
    def unit(self) -> str:
        """What the loss counts, in the plural."""

    def batches(self, start: Cursor, share: range | None = None) -> Iterator[tuple[Any, Cursor]]:
        """Trees of arrays whose first axis is rows. A row of zeros is empty.

        `share` picks some rows of each batch. Those past its end are empty.
        """

    def validate(self, params: Params) -> Validation: ...


class HeldOut(Protocol):
    def evaluate(self, params: Params) -> tuple[dict[str, Any], list[str]]:
        """The scores, and for each example the line that earned them."""


class RunTask(Task, Protocol):
    """A task with all that a run folder records of it."""

    @property
    def config(self) -> Config: ...

    @property
    def data(self) -> Any:
        """Translation's Prepared, or a Dataset."""

    @property
    def held_out(self) -> Mapping[str, HeldOut]: ...

    def counted(self, batch: Any) -> int:
        """How many of its unit a batch holds."""
