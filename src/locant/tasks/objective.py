"""The translation loss: cross-entropy of each target token, given the tokens before it."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from locant.data.packing import Batch, Rows
from locant.data.trees import EXTRAS
from locant.data.vocabulary import BOS
from locant.layers.basic import product_dtype
from locant.models.transformer import Tokens, Transformer
from locant.positions.base import Positions
from locant.tasks.base import Params
from locant.tasks.cross_entropy import summed_cross_entropy


@dataclass(frozen=True)
class TranslationObjective:
    model: Transformer
    smoothing: float = 0.0

    def init(self, key: PRNGKeyArray) -> Params:
        # Given only shapes, lazy_init draws the weights and skips the forward pass.
        row = jax.ShapeDtypeStruct((1, 1), jnp.int32)
        positions = Positions(row, row)  # type: ignore[arg-type]
        with_trees = positions.replace(extras=dict.fromkeys(EXTRAS, row))
        return dict(self.model.lazy_init(key, row, with_trees, row, positions)["params"])

    def loss(
        self, params: Params, batch: Batch, dropout_key: PRNGKeyArray | None = None
    ) -> tuple[Float[Array, ""], Int[Array, ""]]:
        rngs = None if dropout_key is None else {"dropout": dropout_key}
        model = self.model.bind({"params": params}, rngs=rngs)
        source, source_positions, shifted_target, target_positions = model_inputs(batch)
        memory = model.encode(source, source_positions)
        hidden, _ = model.decode(shifted_target, target_positions, memory)
        real = target_positions.segment.ravel() > 0
        total = summed_cross_entropy(
            hidden.reshape(len(real), -1),
            model.output_table,
            jnp.ravel(batch.target.tokens),
            real.astype(jnp.float32),
            self.smoothing,
            product_dtype(model.config),
        )
        return total, real.sum()


def model_inputs(batch: Batch) -> tuple[Tokens, Positions, Tokens, Positions]:
    """The decoder reads the target shifted right, with BOS at the start of each sentence."""
    source, target = batch
    shifted = jnp.where(target.position == 0, BOS, jnp.roll(target.tokens, 1, axis=1))
    return jnp.asarray(source.tokens), _positions(source), shifted, _positions(target)


def _positions(rows: Rows) -> Positions:
    extras = {name: jnp.asarray(values) for name, values in rows.extras.items()}
    return Positions(jnp.asarray(rows.position), jnp.asarray(rows.segment), extras)
