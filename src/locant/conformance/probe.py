"""A small encoder or decoder that records what each of a scheme's hooks gives."""

from collections import OrderedDict
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict
from jaxtyping import Array, Float

from locant.config.schema import ModelConfig
from locant.conformance.compiling import compiled
from locant.conformance.sentences import Inputs, Sentence, lay_out, random_sentence
from locant.decoding.cache import widened
from locant.errors import InputError
from locant.layers.ops.cache import Cache
from locant.layers.stack import Stack
from locant.models.base import Params
from locant.positions.combined import Combined
from locant.positions.distances import attention_mask
from locant.positions.registry import SCHEMES, parse

# What a hook gave for each token, in the order of the calls: "layer 0, score" and so on.
Stages = OrderedDict[str, Float[Array, "batch length features"]]

CONFIG = ModelConfig(d_model=64, heads=4, d_ff=8, dropout=0.0, bias=False, dtype="float32")
LAYERS = 2
_SHORTEST_LIMIT = 8


class Trained(NamedTuple):
    stages: Stages
    gradients: dict[str, Array]  # for the scheme's own arrays


class Probe:
    """Each of its three programs is compiled once for each shape of input."""

    def __init__(self, scheme: str, causal: bool) -> None:
        self.name = "decoder" if causal else "encoder"
        self.stack = Stack(CONFIG, scheme, LAYERS, causal)
        terms = [SCHEMES[term.name] for term in parse(scheme)]
        self.terms = [term for term in terms if not (causal and term.needs_trees)]
        self.limit = self.stack.length_limit()
        if self.limit is not None and self.limit < _SHORTEST_LIMIT:
            raise InputError(f"the checks need a scheme that covers {_SHORTEST_LIMIT} tokens.")
        self._full, self._cached, self._trained = map(
            compiled, (self._full_pass, self._cached_steps, self._training_pass)
        )

    def evaluate(self, inputs: Inputs) -> Stages:
        return self._full(self.weights, inputs)

    def step_by_step(self, inputs: Inputs) -> Stages:
        return self._cached(self.weights, inputs)

    def train(self, inputs: Inputs, from_start: bool = False) -> Trained:
        return self._trained(self.initial_weights if from_start else self.weights, inputs)

    def within_limit(self, length: int) -> int:
        return min(length, self.limit or length)

    def sentence(self, length: int, seed: int = 0) -> Sentence:
        tree = any(term.needs_trees for term in self.terms)
        return random_sentence(self.within_limit(length), CONFIG.d_model, tree, seed)

    @cached_property
    def initial_weights(self) -> Params:
        inputs = lay_out([[self.sentence(2)]], 2)
        shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), inputs)
        weights = self.stack.lazy_init(jax.random.key(0), *shapes)["params"]
        return {"positions": {}} | jax.device_get(weights)

    @cached_property
    def weights(self) -> Params:
        """Moved off their start, where a zero could hide a fault. No weight changes its sign."""
        rng = np.random.default_rng(0)

        def moved(x: np.ndarray) -> np.ndarray:
            noise = rng.uniform(-0.3, 0.3, x.shape)
            return np.where(x == 0, noise, x * (1 + noise)).astype(x.dtype)

        return jax.tree.map(moved, self.initial_weights)

    def _full_pass(self, weights: Params, inputs: Inputs) -> Stages:
        return self._record(weights, *inputs).stages

    def _cached_steps(self, weights: Params, inputs: Inputs) -> Stages:
        length = inputs.positions.index.shape[1]

        def step(cache: Cache, slot: Array) -> tuple[Cache, Stages]:
            token = jax.tree.map(lambda x: x[:, slot, None], inputs)
            recorder = self._record(weights, *token, cache=cache, slot=slot)
            return recorder.cache, recorder.stages

        first = self._record(weights, *jax.tree.map(lambda x: x[:, :1], inputs)).cache
        empty = widened(jax.tree.map(jnp.zeros_like, first), length)
        _, stages = jax.lax.scan(step, empty, jnp.arange(length))
        return jax.tree.map(lambda x: x[:, :, 0].swapaxes(0, 1), stages)

    def _training_pass(self, weights: Params, inputs: Inputs) -> Trained:
        """The loss takes in the logits too, so it reaches a bias that the softmax cancels."""
        positions = inputs.positions
        real = (positions.segment > 0)[..., None]
        visible = (attention_mask(positions, positions, self.stack.causal) & real)[:, None]

        def loss(scheme: Params) -> tuple[Array, Stages]:
            rngs = {"dropout": jax.random.key(0)}
            recorder = self._record(weights | {"positions": scheme}, *inputs, rngs=rngs)
            parts = [jnp.where(visible, logits, 0) for logits in recorder.logits]
            parts.append(jnp.where(real, recorder.stages["output"], 0))
            return sum((jnp.sin(part).sum() for part in parts), jnp.zeros(())), recorder.stages

        gradients, stages = jax.grad(loss, has_aux=True)(weights["positions"])
        return Trained(stages, flatten_dict(gradients, sep="/"))

    def _record(
        self, weights: Params, *inputs: Any, rngs: Any = None, **options: Any
    ) -> "_Recorder":
        recorder = _Recorder()
        with nn.intercept_methods(recorder.intercept):
            bound = self.stack.bind({"params": weights}, rngs=rngs)
            output, recorder.cache, *_ = bound(*inputs, **options)
        recorder.stages["output"] = output
        return recorder


class _Recorder:
    cache: Cache

    def __init__(self) -> None:
        self.stages: Stages = OrderedDict()
        self.logits: list[Float[Array, "batch heads query key"]] = []

    def intercept(self, method: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        result = method(*args, **kwargs)
        match context.method_name if isinstance(context.module, Combined) else None:
            case "embed":
                self.stages["embed"] = result
            case "embed_layer":
                self.stages[f"layer {args[-1]}, embed_layer"] = result
            case "rotate":
                queries = f"layer {args[-1]}, rotate of queries"
                stage = f"layer {args[-1]}, rotate of keys" if queries in self.stages else queries
                self.stages[stage] = by_token(result)
            case "score":
                self.logits.append(result)
            case "mix":
                # Logits are judged by the values that they pick, so hidden ones do not count.
                self.stages[f"layer {args[-1]}, relate or score"] = by_token(args[0])
                self.stages[f"layer {args[-1]}, mix"] = by_token(result)
        return result


def by_token(x: Float[Array, "batch heads length width"]) -> Float[Array, "batch length features"]:
    return x.swapaxes(1, 2).reshape(x.shape[0], x.shape[2], -1)
