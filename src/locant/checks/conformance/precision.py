"""bfloat16 at long positions. Its 8 bits of precision hold whole numbers only up to 256."""

from collections import OrderedDict

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Bool

from locant.checks.conformance.compiling import compiled
from locant.checks.conformance.probe import WEIGHING, Probe, Stages, by_token
from locant.checks.conformance.properties import Broken, require_close
from locant.checks.conformance.sentences import PIECES, lay_out
from locant.layers.attention import Context
from locant.models.base import Params
from locant.positions.base import TOKEN, Positions
from locant.positions.combined import Combined
from locant.positions.parser import parse

LONGEST, EXACT = 1024, 256
TOLERANCE = 0.03  # eight roundings to bfloat16


def bfloat16(probe: Probe) -> None:
    """Each hook must follow float32, and keep neighbouring positions apart.

    The hooks run alone: within a stack, attention over so many keys would average a fault away.
    """
    sentence = probe.sentence(LONGEST)
    positions = lay_out([[sentence]], len(sentence.embedded)).positions
    # In a pattern, each layer may have another scheme.
    patterned = any(not all(term.pattern) for term in parse(probe.scheme.text))
    layers = range(0 if patterned else probe.stack.layers - 1, probe.stack.layers)

    def run(weights: Params, positions: Positions) -> list[list[tuple[Stages, Stages]]]:
        bound, dtypes = probe.scheme.bind({"params": weights}), (jnp.float32, jnp.bfloat16)
        return [[_hooks(bound, positions, layer, dtype) for dtype in dtypes] for layer in layers]

    for (exact, _), (rounded, marks) in compiled(run)(probe.weights["positions"], positions):
        for stage, found in rounded.items():
            require_close(found[0], exact[stage][0], TOLERANCE, stage, "in bfloat16")
        for stage, same in marks.items():
            _require_distinct(stage, same)


def _hooks(
    scheme: Combined, positions: Positions, layer: int, dtype: DTypeLike
) -> tuple[Stages, Stages]:
    """Every token brings the same values, so only its position can set it apart.

    Returns the hooks' results, and where each cannot tell a position from the one before it.
    """
    s, length = scheme.stack, positions.index.shape[1]
    positions = positions.with_extras({TOKEN: jnp.zeros_like(positions.index) + len(PIECES) - 1})
    positions, _ = scheme.read_tokens(positions, positions, 0)
    rng = np.random.default_rng(0)

    def repeated(*shape: int, dtype: DTypeLike) -> Array:
        row = rng.integers(-8, 9, (*shape[:-1], 1, shape[-1])) / 8  # exact in bfloat16
        return jnp.repeat(jnp.asarray(row, dtype), length, axis=-2)

    x = repeated(1, s.d_model, dtype=jnp.float32)
    queries, keys, output = (repeated(1, s.heads, d, dtype=dtype) for d in (s.d_k, s.d_k, s.d_v))
    rotated = scheme.rotate(keys, positions, layer)
    if rotated.dtype != keys.dtype:
        raise Broken(f"rotate: it turns {keys.dtype} into {rotated.dtype}, which no cache takes")
    _, relation, history, _ = Context.of(scheme, positions, positions).in_layer(layer)
    relation, visible = scheme.relate_layer(relation, x, history, layer), history.mask[:, None]
    blank = jnp.zeros((1, s.heads, length, length))
    logits = scheme.score(blank, queries * s.d_k**-0.5, keys, relation, layer)
    # Each query attends to the token before it, and the first to itself.
    weights = jax.nn.one_hot(jnp.maximum(positions.index - 1, 0), length, dtype=dtype)
    mixed = scheme.mix(output, jnp.broadcast_to(weights, blank.shape), relation, layer)

    stages = OrderedDict(
        [
            ("embed", scheme.embed(x, positions)),
            (f"layer {layer}, embed_layer", scheme.embed_layer(x, positions, layer)),
            (f"layer {layer}, rotate", by_token(rotated)),
        ]
    )
    same = OrderedDict((stage, (y[0, 1:] == y[0, :-1]).all(-1)) for stage, y in stages.items())
    itself, previous = (jnp.diagonal(logits[0], k, axis1=1, axis2=2) for k in (0, -1))
    same[f"layer {layer}, {WEIGHING}"] = (itself[:, 1:] == previous).all(0)
    stages[f"layer {layer}, {WEIGHING}"] = by_token(jnp.where(visible, logits, 0))
    stages[f"layer {layer}, mix"] = by_token(mixed)
    return jax.tree.map(lambda y: y.astype(jnp.float32), stages), same


def _require_distinct(stage: str, same: Bool[np.ndarray, " length-1"]) -> None:
    """Finds rounding that ignores the model's dtype, and so shows in float32 as well.

    Rounding joins some neighbours past 256 and none before. Clipping would join all from there on.
    """
    first = same.argmax()
    if first >= EXACT and not same[first:].all():
        raise Broken(f"{stage}, position {first + 1}: it is not told apart from position {first}")
