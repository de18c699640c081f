"""Refuses a model whose schemes or kernel do not fit it, or whose weights are too large."""

import functools
import math
import os
from collections.abc import Iterable
from dataclasses import fields, replace
from typing import Any, get_args

import jax

from locant.config.schema import Config, ModelConfig
from locant.config.schema.model import WITH_BLOCKS
from locant.config.values import Limit, too_large
from locant.errors import InputError, shown
from locant.layers.variants.long_attention import is_long
from locant.plugins.registry import is_plugin
from locant.positions.base import PositionScheme
from locant.positions.combined import Combined
from locant.positions.parser import Term, parse
from locant.positions.registry import SCHEMES
from locant.system.terminal import note_once
from locant.tasks.base import Objective, Task
from locant.tasks.build import task_class
from locant.tasks.registry import describe

# For each kind of attention, the path of its scheme's weights in the model's parameters.
WEIGHTS_AT = {
    "encoder": ("encoder", "positions"),
    "decoder": ("decoder", "positions"),
    "cross": ("decoder", "cross_positions"),
}
_NEED_EVERY_KEY = ("mix_tokens", "relate_layer")
MAX_WEIGHTS = 10**11
MAX_SCHEME_WEIGHTS = 2**32  # of one scheme in one stack
LONGEST_AXIS = 2**24  # of a scheme's weight
_LARGEST_POSITION = 2**31 - 1  # positions are int32
_BYTES_PER_WEIGHT = 12  # the host holds each weight and Adam's two moments in float32


def check_model(config: Config) -> None:
    """Refuses a scheme or a kernel that does not fit the model."""
    parse(config.model.positions)
    schemes = task_class(config).checked_schemes(config)
    check_scheme_sizes(schemes)
    if config.model.attention_weights == "relu":
        for scheme in schemes:
            _require_positive_logits(scheme)
    weighing = [name for scheme in schemes for name in scheme.using("weigh_keys")]
    if config.model.attention_weights != "softmax" and weighing:
        raise InputError(
            f"the scheme {weighing[0]} makes attention's weights itself, so "
            f"model.attention_weights={config.model.attention_weights} cannot go with it."
        )
    if config.model.attention_layers.strip("F") and (names := schemes[0].using(*_NEED_EVERY_KEY)):
        raise InputError(
            f"the scheme {names[0]} follows a text token by token, and the L and M layers of "
            "model.attention_layers regroup their keys. For local attention, add sliding_window."
        )
    if config.model.attention_kernel == "cudnn" and (why := _why_not_fused(config, schemes)):
        raise InputError(f"model.attention_kernel=cudnn {why}. Use xla.")


def check_causal_training(task: Task) -> None:
    """Refuses to train a decoder on sequences so long that its scheme leaks their length."""
    for scheme in task.checked_schemes(task.config):
        if not scheme.stack.causal or (limit := scheme.causal_limit()) is None:
            continue
        _, targets = task.train
        if (longest := min(targets.longest, task.config.data.max_length)) > limit:
            raise InputError(
                f"the scheme {scheme.text!r} is causal only up to {limit:,} tokens, and the "
                f"training data has sequences of {longest:,}. The model could learn from it "
                f"where a text ends. Lower data.max_length to {limit:,}, raise the scheme's "
                "trained_length, or train with a fixed scaling such as yarn."
            )


def stack_schemes(config: Config) -> dict[str, Combined]:
    """The scheme of each kind of attention that the model has, unbound."""
    schemes = task_class(config).checked_schemes(config)
    return dict(zip([*describe(config).stacks, "cross"], schemes, strict=False))


def attention_blocks(config: Config, length: int) -> dict[str, int]:
    """The queries in a block, for each stack that attends blockwise at this length."""
    model = config.model
    blocks: dict[str, int] = {}
    if model.architecture in WITH_BLOCKS and is_long(length, model.query_block):
        schemes = stack_schemes(config)
        for stack in describe(config).stacks:
            if names := schemes[stack].needs_whole_sequence():
                note_once(
                    f"The scheme {names[0]} does not claim works_in_blocks, so its memory grows "
                    "with the square of the length."
                )
            else:
                blocks[stack] = model.query_block
    return blocks


def plugin_schemes(model: ModelConfig) -> list[str]:
    """The names of the schemes in use that come from plug-ins."""
    names = {term.name for text in model.schemes.values() for term in parse(text)}
    return sorted(name for name in names if is_plugin("scheme", name))


def _require_positive_logits(scheme: Combined) -> None:
    """Refuses a term that replaces the logits by a penalty, unless a later one can raise them."""
    for term, module in reversed(scheme.unbound_terms()):
        if module.discards_logits and module.only_lowers_logits:
            raise InputError(
                f"in {scheme.text!r}, {term.name} gives no logit above 0, so with "
                "model.attention_weights=relu every weight would be 0. Use softmax."
            )
        if module.uses_hook("score") and all(term.pattern) and not module.only_lowers_logits:
            return


def _why_not_fused(config: Config, schemes: list[Combined]) -> str:
    c = config.model
    if names := [name for scheme in schemes for name in scheme.unfusable()]:
        return f"shows no logits or weights, and the scheme {names[0]} needs them"
    if c.attention_layers.strip("F"):
        return "has only full attention"
    if why := task_class(config).why_not_fused(config):
        return why
    if c.attention_dropout:
        return "has no model.attention_dropout"
    if c.dtype == "float32":
        return "needs model.dtype=bfloat16"
    if c.key_width != c.value_width or c.key_width % 8 or c.key_width > 128:
        return "needs keys and values of one width, a multiple of 8 up to 128"
    return ""


def check_scheme_sizes(schemes: Iterable[Combined]) -> None:
    """Refuses options that ask for too large a table. It runs each term's `setup`, and no hook."""
    for scheme in schemes:
        for term in parse(scheme.text):
            if not (options := _integer_options(term)):
                continue
            largest = max(options, key=options.__getitem__)
            if cause := _why_too_large(scheme, term, options[largest]):
                raise too_large(f"{term.name}'s option {largest}", options[largest], cause)


def check_layers(config: Config, here: bool = True) -> None:
    """Refuses a Transformer whose layers alone are too large. It needs no data.

    This machine's memory is a limit only if the model is to be trained `here`.
    """
    c, stacks = config.model, describe(config).stacks
    attention = 2 * c.d_model * c.heads * (c.key_width + c.value_width)
    feed_forward = c.d_model * (c.inner_width + c.d_ff * c.feed_forward)
    layers = sum(config.value(f"model.{stack}_layers") for stack in stacks)
    if c.architecture in WITH_BLOCKS:
        _require_weights_fit(layers * (attention + feed_forward), _raised_sizes(c), here)


@functools.lru_cache(maxsize=8)  # the seeds of a variant share their objective
def check_weights(objective: Objective, config: ModelConfig) -> None:
    """Refuses any model that is too large, also by weights that a scheme makes only in a hook."""
    weights = jax.eval_shape(lambda: objective.init(jax.random.key(0)))
    paths = jax.tree.leaves_with_path(weights)
    of_schemes = [weight for path, weight in paths if "positions" in jax.tree_util.keystr(path)]
    if 2 * _total(of_schemes) > _total(weights):
        schemes = sorted(set(config.schemes.values()) - {"none"})
        _require_weights_fit(_total(weights), f"the options of {' or '.join(map(shown, schemes))}")
    else:
        _require_weights_fit(_total(weights), _raised_sizes(config))


def _require_weights_fit(weights: int, settings: str, here: bool = True) -> None:
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if weights > MAX_WEIGHTS:
        cause = f"which is over the limit of {MAX_WEIGHTS:,}"
    elif (needed := weights * _BYTES_PER_WEIGHT) > memory and here:
        cause = f"which need {needed / 1e9:,.1f} GB, and this machine has {memory / 1e9:,.1f} GB"
    else:
        return
    raise InputError(f"the model has at least {weights:,} weights, {cause}. Lower {settings}.")


def _raised_sizes(config: ModelConfig) -> str:
    sizes = (f for f in fields(config) if any(isinstance(x, Limit) for x in get_args(f.type)))
    raised = [size.name for size in sizes if getattr(config, size.name) > size.default]
    return " or ".join(f"model.{key} ({getattr(config, key):,})" for key in raised or ["d_model"])


def _integer_options(term: Term) -> dict[str, int]:
    return {name: abs(value) for name, value in term.options.items() if type(value) is int}


def _why_too_large(scheme: Combined, term: Term, largest_option: int) -> str:
    """Why the term is too large. It is empty if the term is not."""
    if largest_option > _LARGEST_POSITION and not is_plugin("scheme", term.name):
        return f"which is over its limit of {_LARGEST_POSITION:,}"
    layers = sum(map(term.serves, range(scheme.stack.layers)))
    try:
        module = SCHEMES[term.name](replace(scheme.stack, layers=layers), **term.options)
        weights = _abstract_weights(module)
    except Exception:  # any other error is reported when the run builds its model
        return "which is too large to build" if largest_option > LONGEST_AXIS else ""
    for weight in jax.tree.leaves(weights):
        if max(weight.shape, default=0) > LONGEST_AXIS:
            return (
                f"which gives weights of shape {weight.shape}. An axis's limit is {LONGEST_AXIS:,}"
            )
    if (total := _total(weights)) > MAX_SCHEME_WEIGHTS:
        return f"which gives {total:,} weights. A scheme's limit is {MAX_SCHEME_WEIGHTS:,}"
    return ""


@functools.lru_cache(maxsize=64)
def _abstract_weights(scheme: PositionScheme) -> Any:
    return jax.eval_shape(lambda: scheme.init(jax.random.key(0), method=_set_up))


def _set_up(scheme: PositionScheme) -> None:
    """Flax runs `setup` before any method, and the base class's hooks do nothing."""
    unread: Any = None
    PositionScheme.relate(scheme, unread, unread)


def _total(weights: Any) -> int:
    return sum(math.prod(weight.shape) for weight in jax.tree.leaves(weights))
