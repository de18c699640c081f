"""Which of a checkpoint's tensors make each of our weights. One map serves import and export."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from locant.errors import InputError

Tensors = dict[str, np.ndarray]
Order = Int[np.ndarray, " rows"]  # for each of our rows, theirs


class MisfitError(Exception):
    """A model that a family cannot express."""


class Link(NamedTuple):
    """Our weight is their tensors, one under another, then reordered, and then transposed."""

    ours: str
    theirs: Sequence[str]
    rows: Sequence[int] = ()  # of each of their tensors, if they differ
    order: Order | None = None
    transposed: bool = False
    optional: bool = False


def linear(
    ours: str, *theirs: str, bias: bool, rows: Sequence[int] = (), order: Order | None = None
) -> Iterator[Link]:
    """Linear maps side by side. torch keeps each as [outputs, inputs]."""
    yield Link(f"{ours}/kernel", [f"{x}.weight" for x in theirs], rows, order, transposed=True)
    if bias:
        yield Link(f"{ours}/bias", [f"{x}.bias" for x in theirs], rows, order)


def norm(ours: str, theirs: str, bias: bool) -> Iterator[Link]:
    yield Link(f"{ours}/scale", [f"{theirs}.weight"])
    if bias:
        yield Link(f"{ours}/bias", [f"{theirs}.bias"])


def our_weights(links: Iterable[Link], tensors: Tensors, name: str, family: str) -> Tensors:
    """Refuses the checkpoint `name` if a tensor is missing, or finds no place."""
    weights, left = {}, set(tensors)
    for link in links:
        if missing := [part for part in link.theirs if part not in tensors]:
            if link.optional:
                continue
            raise InputError(f"{name} lacks the tensor {missing[0]}.")
        parts = [tensors[part] for part in link.theirs]
        if not _fit_together(link, parts):
            raise InputError(f"the weights of {name} do not fit its config.json, at {link.ours}.")
        x = np.concatenate(parts)
        x = x if link.order is None else x[link.order]
        weights[link.ours] = np.ascontiguousarray(x.T if link.transposed else x)
        left -= set(link.theirs)
    if left:
        raise InputError(f"{name} has the tensor {min(left)}, which is no part of {family}.")
    return weights


def their_tensors(links: Iterable[Link], weights: Tensors) -> Tensors:
    """The reverse of `our_weights`."""
    tensors: Tensors = {}
    for link in (link for link in links if link.ours in weights or not link.optional):
        x = weights[link.ours].T if link.transposed else weights[link.ours]
        x = x if link.order is None else x[np.argsort(link.order)]
        parts = np.split(x, np.cumsum(link.rows[:-1]) if link.rows else len(link.theirs))
        for name, part in zip(link.theirs, parts, strict=True):
            if name in tensors and not np.array_equal(tensors[name], part):
                raise MisfitError(
                    f"{link.ours} is a table of its own, where transformers has {name}"
                )
            tensors[name] = np.ascontiguousarray(part)
    return tensors


def _fit_together(link: Link, parts: list[np.ndarray]) -> bool:
    if not all(x.ndim and x.shape[1:] == parts[0].shape[1:] for x in parts):
        return False
    return link.order is None or len(link.order) == sum(map(len, parts))
