"""All that the trainer knows about a job."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

from jaxtyping import Array, Float, Int, PRNGKeyArray

from locant.data.packing import Cursor

Params = dict[str, Any]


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

    def batches(self, start: Cursor, share: range | None = None) -> Iterator[tuple[Any, Cursor]]:
        """Trees of arrays whose first axis is rows. A row of zeros is empty.

        `share` picks some rows of each batch. Those past its end are empty.
        """

    def validate(self, params: Params) -> Validation: ...
