"""Runs a forward pass, and captures hidden states and attention weights."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from locant.layers.stack import Block, Stack
from locant.models.base import Model, Params
from locant.positions.base import Positions
from locant.tasks.base import StackInput

Part = Literal["logits", "hidden", "weights", "queries", "keys"]
_ROUNDED_TO = 32  # tokens, so that similar lengths share one compiled program


def model_inputs(examples: Sequence[Sequence[StackInput]], rounded: bool = False) -> list[Any]:
    """The tokens and then the positions for each stack, as a batch that is padded on the right."""
    inputs: list[Any] = []
    for texts in zip(*examples, strict=True):
        lengths = np.array([len(ids) for ids, _ in texts])
        real = np.arange(lengths.max() + (-lengths.max() % _ROUNDED_TO if rounded else 0))
        real = real < lengths[:, None]
        extras = {name: _padded([each[name] for _, each in texts], real) for name in texts[0][1]}
        positions = Positions.unpacked(jnp.asarray(real)).with_extras(extras)
        inputs += [_padded([ids for ids, _ in texts], real), positions]
    return inputs


@partial(jax.jit, static_argnames=["model", "parts"])
def record(model: Model, params: Params, inputs: list[Any], parts: tuple[Part, ...]) -> list[Any]:
    """Computes the given parts. XLA computes nothing that they do not need.

    All but the logits are by stack, as [batch, layers, ...]. The weights also have "cross".
    """
    config = replace(model.unfused().config, rematerialise=False)
    apply = partial(model.clone(config=config).apply, {"params": params}, *inputs)
    apply = partial(apply, mutable="intermediates", capture_intermediates=_is_layer)
    with model.target.precision():
        logits, state = apply()
        state = apply(method=over_cache)[1] if config.attention_layers else state
    sown = state["intermediates"]
    stacks = {name: sown[name] for name in ("encoder", "decoder") if name in sown}

    def found(part: Part) -> Any:
        if part == "logits":
            return logits
        if part == "hidden":
            layers = {name: _hidden_states(stack) for name, stack in stacks.items()}
        elif part == "weights":
            layers = _weights(stacks, config.attention_layers, config.compression)
        else:
            layers = {name: _sown(stack, "self", part) for name, stack in stacks.items()}
        return {name: jnp.stack(x, 1, dtype=jnp.float32) for name, x in layers.items() if x}

    return list(map(found, parts))


def _padded(values: Sequence[Any], real: np.ndarray) -> jax.Array:
    batch = np.zeros(real.shape, np.int32)
    batch[real] = np.concatenate(values)
    return jnp.asarray(batch)


def _is_layer(module: nn.Module, method: str) -> bool:
    return method == "__call__" and isinstance(module, Stack | Block)


def over_cache(model: Any, *inputs: Any) -> Any:
    """Decodes against a cache, where local and compressed layers give a weight for every key."""
    return model.decode(*inputs, cache=model.decode(*inputs).cache)


def _blocks(stack: dict[str, Any]) -> list[dict[str, Any]]:
    return [stack[f"block_{i}"] for i in range(len(stack)) if f"block_{i}" in stack]


def _sown(stack: dict[str, Any], kind: str, name: str) -> list[jax.Array]:
    key = f"{kind}_attention"
    return [block[key][name][-1] for block in _blocks(stack) if key in block]


def _hidden_states(stack: dict[str, Any]) -> list[jax.Array]:
    """The stack's input, the output of each block but the last, and the stack's output."""
    whole, streams = stack["__call__"][-1], [block["__call__"][-1][0] for block in _blocks(stack)]
    return [*whole.layers[:1], *streams[:-1], whole.output]


def _weights(stacks: dict[str, Any], letters: str, compression: int) -> dict[str, list[jax.Array]]:
    weights = {name: _sown(stack, "self", "weights") for name, stack in stacks.items()}
    if decoder := stacks.get("decoder"):
        one_head = [x[:, None] for x in decoder["__call__"][-1].alignments]  # of an LSTM, or convs
        weights["cross"] = _sown(decoder, "cross", "weights") or one_head
    for layer, letter in enumerate(letters):
        if letter == "M":  # the first tokens see no group, and the layer discards their weights
            weights["decoder"][layer] = weights["decoder"][layer].at[:, :, : compression - 1].set(0)
    return weights
