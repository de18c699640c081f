"""Refuses weights that are too large, from their shapes alone."""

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
from locant.plugins.registry import is_plugin
from locant.positions.base import PositionScheme
from locant.positions.combined import Combined
from locant.positions.parser import Term, parse
from locant.positions.registry import SCHEMES
from locant.tasks.base import Objective
from locant.tasks.registry import describe

MAX_WEIGHTS = 10**11
MAX_SCHEME_WEIGHTS = 2**32  # of one scheme in one stack
LONGEST_AXIS = 2**24  # of a scheme's weight
_LARGEST_POSITION = 2**31 - 1  # positions are int32
_BYTES_A_WEIGHT = 12  # the host holds each, and Adam's two moments, to start and to save


def check_scheme_sizes(schemes: Iterable[Combined]) -> None:
    """Refuses options that ask for too large a table. It runs each term's `setup`, and no hook."""
    for scheme in schemes:
        for term in parse(scheme.text):
            if not (options := _whole_numbers(term)):
                continue
            largest = max(options, key=options.__getitem__)
            if fault := _excess(scheme, term, options[largest]):
                raise too_large(f"{term.name}'s option {largest}", options[largest], fault)


def check_layers(config: Config, here: bool = True) -> None:
    """Refuses a Transformer whose layers alone are too large. It needs no data, and no time.

    If it is not to train `here`, this machine's memory does not count.
    """
    c, stacks = config.model, describe(config).stacks
    attention = 2 * c.d_model * c.heads * (c.key_width + c.value_width)
    feed_forward = c.d_model * (c.inner_width + c.d_ff * c.feed_forward)
    layers = sum(config.value(f"model.{stack}_layers") for stack in stacks)
    if c.architecture in WITH_BLOCKS:
        _require_room(layers * (attention + feed_forward), _raised_sizes(c), here)


@functools.lru_cache(maxsize=8)  # the seeds of a variant share their objective
def check_weights(objective: Objective, config: ModelConfig) -> None:
    """Refuses any model that is too large, also by weights that a scheme makes only in a hook."""
    weights = jax.eval_shape(lambda: objective.init(jax.random.key(0)))
    paths = jax.tree.leaves_with_path(weights)
    of_schemes = [weight for path, weight in paths if "positions" in jax.tree_util.keystr(path)]
    if 2 * _total(of_schemes) > _total(weights):
        schemes = sorted(set(config.schemes.values()) - {"none"})
        _require_room(_total(weights), f"the options of {' or '.join(map(shown, schemes))}")
    else:
        _require_room(_total(weights), _raised_sizes(config))


def _require_room(weights: int, settings: str, here: bool = True) -> None:
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if weights > MAX_WEIGHTS:
        fault = f"which is over the limit of {MAX_WEIGHTS:,}"
    elif (needed := weights * _BYTES_A_WEIGHT) > memory and here:
        fault = f"which need {needed / 1e9:,.1f} GB, and this machine has {memory / 1e9:,.1f} GB"
    else:
        return
    raise InputError(f"the model has at least {weights:,} weights, {fault}. Lower {settings}.")


def _raised_sizes(config: ModelConfig) -> str:
    sizes = (f for f in fields(config) if any(isinstance(x, Limit) for x in get_args(f.type)))
    raised = [size.name for size in sizes if getattr(config, size.name) > size.default]
    return " or ".join(f"model.{key} ({getattr(config, key):,})" for key in raised or ["d_model"])


def _whole_numbers(term: Term) -> dict[str, int]:
    return {name: abs(value) for name, value in term.options.items() if type(value) is int}


def _excess(scheme: Combined, term: Term, largest_option: int) -> str:
    """How the term is too large, or ""."""
    if largest_option > _LARGEST_POSITION and not is_plugin("scheme", term.name):
        return f"which is over its limit of {_LARGEST_POSITION:,}"
    layers = sum(map(term.serves, range(scheme.stack.layers)))
    try:
        module = SCHEMES[term.name](replace(scheme.stack, layers=layers), **term.options)
        weights = _abstract_weights(module)
    except Exception:  # any other fault is reported where the model is built, by the run alone
        return "which is too large to build" if largest_option > LONGEST_AXIS else ""
    for weight in jax.tree.leaves(weights):
        if max(weight.shape, default=0) > LONGEST_AXIS:
            return (
                f"which gives weights of shape {weight.shape}. A side's limit is {LONGEST_AXIS:,}"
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
