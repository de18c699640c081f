"""Memory-compressed attention: a strided convolution thins the keys (Liu et al. 2018)."""

from typing import Any, Self

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float, Int

from locant.config.schema import ModelConfig
from locant.layers.attention import Context, SelfAttention
from locant.layers.basic import Linear
from locant.layers.cache import KeyValues
from locant.layers.ops.products import Pairs
from locant.positions.base import Positions
from locant.positions.combined import Combined
from locant.positions.distances import attention_mask


class CompressedPast(struct.PyTreeNode):
    groups: KeyValues  # each in the slot of its last token; the mask hides the slots between
    recent: Float[Array, "batch tokens features"]  # uncompressed, for the group now under way

    def widened(self, slots: int) -> Self:
        return self.replace(groups=self.groups.widened(slots))


class CompressedAttention(SelfAttention):
    """Each group of `compression` tokens in a document gives one key and one value.

    A group stands at its last token's position, so no query sees a group that is not yet whole.
    """

    def setup(self) -> None:
        super().setup()
        self.key_convolution = Linear(self.config, self.key_features)
        self.value_convolution = Linear(self.config, self.value_features)

    @staticmethod
    def context(
        config: ModelConfig,
        scheme: Combined,
        positions: Positions,
        cache: Positions | None,
        slot: Any,
    ) -> Context:
        keys = _at(positions, _group_slots(positions, config)) if cache is None else cache
        mask = attention_mask(positions, keys, causal=True) & _ends_group(keys, config)[:, None]
        return Context(scheme, positions, scheme.relate(positions, keys), mask, slot)

    def __call__(
        self, x: Float[Array, "batch length d_model"], context: Context, past: CompressedPast | None
    ) -> tuple[Float[Array, "batch length d_model"], CompressedPast]:
        (batch, length, _), size = x.shape, self.config.compression
        queries, *parts = self.projections(x, context)
        raw = jnp.concatenate(parts, axis=-1)
        if past is None:
            slots = _group_slots(context.positions, self.config)
            raw = jnp.pad(raw, [(0, 0), (size - 1, 0), (0, 0)])
            seen = self._compress(raw, slots, context)
            groups = jax.tree.map(lambda x: _spread(x, slots, length), seen)
        else:
            slots = jnp.broadcast_to(jnp.arange(length), (batch, length))
            raw = jnp.concatenate([past.recent, raw], axis=1)
            seen = groups = past.groups.adding(self._compress(raw, slots, context), context.slot)
        output = self.merge_heads(self.attend(queries, seen, context))
        return output, CompressedPast(groups, raw[:, 1 - size :])

    def weights(self, logits: Pairs, mask: Bool[Array, "batch query key"]) -> Pairs:
        """A document's first tokens see no group, and a softmax would show them all."""
        return super().weights(logits, mask) * mask.any(axis=-1, keepdims=True)[:, None]

    def _compress(
        self,
        raw: Float[Array, "batch tokens features"],
        slots: Int[Array, "batch groups"],
        context: Context,
    ) -> KeyValues:
        """Of the groups that end at `slots`. `raw` begins with the tokens before slot 0."""
        members = slots[:, :, None] + jnp.arange(self.config.compression)
        windows = raw[jnp.arange(len(raw))[:, None, None], members]
        keys, values = (
            part.reshape(*slots.shape, -1) for part in jnp.split(windows, [self.key_features], -1)
        )
        keys = self.split_heads(self.key_convolution(keys))
        keys = context.scheme.rotate(keys, _at(context.positions, slots), self.layer)
        return KeyValues(keys, self.split_heads(self.value_convolution(values)))


def _ends_group(positions: Positions, config: ModelConfig) -> Bool[Array, "batch length"]:
    return (positions.index + 1) % config.compression == 0


def _group_slots(positions: Positions, config: ModelConfig) -> Int[Array, "batch groups"]:
    """Where groups end, and then other slots, up to the most groups that a row can hold."""
    most = max(1, positions.index.shape[1] // config.compression)
    return jnp.argsort(~_ends_group(positions, config), axis=1, stable=True)[:, :most]


def _at(positions: Positions, slots: Int[Array, "batch groups"]) -> Positions:
    return jax.tree.map(lambda x: jnp.take_along_axis(x, slots, axis=1), positions)


def _spread(
    x: Float[Array, "batch heads groups width"], slots: Int[Array, "batch groups"], length: int
) -> Float[Array, "batch heads length width"]:
    blank = jnp.zeros((*x.shape[:2], length, x.shape[3]), x.dtype)
    return jax.vmap(lambda row, groups, own: row.at[:, own].set(groups))(blank, x, slots)
