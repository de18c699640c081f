"""Memory-compressed attention: a strided convolution thins the keys (Liu et al. 2018)."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from locant.config.schema import ModelConfig
from locant.layers.attention import Context, SelfAttention
from locant.layers.basic import Linear
from locant.layers.ops.cache import KVCache, write
from locant.positions.base import Positions, Stream


class CompressedAttention(SelfAttention):
    """Each group of `compression` tokens in a document gives one key and one value.

    A group stands at its last token's position, so no query sees a group that is not yet whole.
    In the cache it has that token's slot, and the mask hides the slots between.
    """

    def setup(self) -> None:
        super().setup()
        self.key_convolution = Linear(self.config, self.key_features)
        self.value_convolution = Linear(self.config, self.value_features)

    def __call__(
        self, x: Stream, context: Context, cache: KVCache | None
    ) -> tuple[Stream, KVCache]:
        history, config = context.history, self.config
        queries, raw = jnp.split(self.query_key_value(x), [self.key_features], -1)
        if cache is None:
            slots = _group_slots(history.key, config)
            source = self._compress(history.keep(raw), slots, context)
            cache = jax.tree.map(lambda y: _spread(y, slots, x.shape[1]), source)
            groups = Context.of(context.scheme, history.query, _at(history.key, slots))
            context = groups.in_layer(context.layer)
        else:
            slots = jnp.broadcast_to(history.slot + jnp.arange(x.shape[1]), x.shape[:2])
            new = self._compress(history.keep(raw), slots, context)
            source = cache = write(cache, new, history.slot)
        context = context.within(_ends_group(context.history.key, config)[:, None])
        # A document's first tokens see no group, and a softmax would show them all.
        sees_any = context.history.mask.any(axis=-1, keepdims=True)
        output, _ = self.all_heads(queries, source, context)
        return jnp.where(sees_any, output, self.output(jnp.zeros(self.value_features))), cache

    def _compress(
        self,
        raw: Float[Array, "batch key features"],
        slots: Int[Array, "batch groups"],
        context: Context,
    ) -> KVCache:
        """The keys and values of the groups that end at `slots`."""
        members = jnp.maximum(slots[:, :, None] + jnp.arange(1 - self.config.compression, 1), 0)
        windows = raw[jnp.arange(len(raw))[:, None, None], members]
        keys, values = (
            part.reshape(*slots.shape, -1) for part in jnp.split(windows, [self.key_features], -1)
        )
        keys = self.split_heads(self.key_convolution(keys))
        self.sow("intermediates", "keys", keys)
        keys = context.scheme.rotate(keys, _at(context.history.key, slots), context.layer)
        return KVCache(keys, self.split_heads(self.value_convolution(values)))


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
    return jax.vmap(lambda row, groups, at: row.at[:, at].set(groups))(blank, x, slots)
