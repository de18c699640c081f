"""What a scheme has learned, found through its hooks alone, so that a user's own works too."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from locant.inference import recording
from locant.models.base import Model, Params
from locant.positions.base import Positions, PositionScheme
from locant.tasks.base import StackInput

Maps = Float[np.ndarray, "layers heads query key"]


class Recording(NamedTuple):
    weights: dict[str, Maps]  # for those of "encoder", "decoder" and "cross" that the model has
    # For each stack: its mean query and mean key, before the scheme has touched them.
    typical: dict[str, Float[np.ndarray, "layers 2 heads d_k"]]


def one_sentence(length: int, extras: dict[str, Any] | None = None) -> Positions:
    return recording.model_inputs([[([0] * length, extras or {})]])[1]


def record(model: Model, params: Params, texts: Sequence[StackInput]) -> Recording:
    """`texts` has what each stack reads."""
    inputs, parts = recording.model_inputs([texts]), ("weights", "queries", "keys")
    found = jax.device_get(recording.record(model, params, inputs, parts))
    weights, queries, keys = jax.tree.map(lambda x: x[0], found)
    typical = {stack: np.stack([queries[stack], keys[stack]], 1).mean(axis=3) for stack in keys}
    return Recording(weights, typical)


def by_offset(maps: Maps) -> tuple[range, Float[np.ndarray, "layers heads offsets"]]:
    """The weight that each head gives to each offset j - i, in the mean over queries."""
    length = maps.shape[-1]
    offsets = range(1 - length, length)
    return offsets, np.stack([maps.trace(d, -2, -1) for d in offsets], axis=-1) / length


_NOTHING = 1e-5


class Learned(NamedTuple):
    """Of one term of a stack's scheme. A part is None if the term has no such effect."""

    name: str
    on_tree: bool  # the axes are the sentence's tokens, and not positions from 0
    similarity: Float[np.ndarray, "length length"] | None  # the cosine of its input vectors
    bias: Maps | None  # what it adds to the logit of a typical query and key


def probe(
    model: Model,
    params: Params,
    stack: str,
    typical: Float[np.ndarray, "layers 2 heads d_k"],
    length: int,
    sentence: Positions,
) -> list[Learned]:
    """A tree scheme is tried on `sentence`, and any other on `length` positions in a row.

    A scheme that reads content is left out, since no picture by position would be true of it.
    """

    def terms(params: Params) -> list[tuple[PositionScheme, list[int]]]:
        scheme = getattr(model.bind({"params": params}), stack).positions
        return [
            (term, layers)
            for term, layers in zip(scheme.terms, scheme.layers, strict=True)
            if not any(map(term.uses_hook, ("read_tokens", "relate_layer")))
        ]

    def effects(params: Params) -> list[tuple[Array, Array]]:
        return [
            _effects(term, sentence if term.needs_trees else one_sentence(length), typical, layers)
            for term, layers in terms(params)
        ]

    found = []
    for (term, _), (vectors, bias) in zip(
        terms(params), jax.device_get(jax.jit(effects)(params)), strict=True
    ):
        norms = np.linalg.norm(vectors, axis=1, keepdims=True)
        unit = vectors / np.maximum(norms, _NOTHING)
        found.append(
            Learned(
                str(term.name),
                term.needs_trees,
                unit @ unit.T if norms.max() > _NOTHING else None,
                bias if np.ptp(bias, axis=-1).max() > _NOTHING else None,
            )
        )
    return found


def _effects(
    term: PositionScheme,
    positions: Positions,
    typical: Float[np.ndarray, "layers 2 heads d_k"],
    layers: list[int],
) -> tuple[Float[Array, "length d_model"], Float[Array, "layers heads length length"]]:
    """Every token is made the same, so whatever differs between them is the scheme's doing."""
    length = positions.index.shape[1]
    vectors = term.embed(jnp.zeros((1, length, term.stack.d_model)), positions)[0]
    relation = term.relate(positions, positions)
    biases = [jnp.zeros((term.stack.heads, length, length))] * len(typical)
    for nth, layer in enumerate(layers):
        query, key = typical[layer]
        queries, keys = (
            term.rotate(jnp.repeat(x[None, :, None], length, axis=2), positions, nth)
            for x in (query, key)
        )
        logits = term.score(queries @ keys.mT, queries, keys, relation, nth)[0]
        biases[layer] = logits - (query * key).sum(axis=-1)[:, None, None]
    return vectors, jnp.stack(biases)
