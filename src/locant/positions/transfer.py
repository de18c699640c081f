"""Which of a trained stack's position weights another scheme takes over."""

from typing import Any, NamedTuple

from flax.traverse_util import flatten_dict, unflatten_dict

from locant.positions.base import PositionScheme
from locant.positions.combined import Combined
from locant.positions.registry import option_defaults

Weights = dict[str, Any]  # by term, as `Combined` holds them


class Transfer(NamedTuple):
    """Each weight is named by its path, such as "shaw/key_table"."""

    sources: dict[str, str]  # for each weight that is kept, its path in the trained stack
    started: list[str]
    dropped: list[str]
    other_options: dict[str, list[str]]  # for a term that keeps weights, those that differ

    def apply(self, trained: Weights, initial: Weights) -> Weights:
        old, new = flatten_dict(trained, sep="/"), flatten_dict(initial, sep="/")
        kept = {path: old[source] for path, source in self.sources.items()}
        return unflatten_dict(kept | {path: new[path] for path in self.started}, sep="/")


def transfer(
    old: Combined, new: Combined, trained: Weights, wanted: Weights, *, unlike: set[type]
) -> Transfer:
    """A weight is kept if its scheme, its layers, its name and its shape all stay.

    The schemes in `unlike` only share their name with the one that was trained.
    """
    before, after = flatten_dict(trained, sep="/"), flatten_dict(wanted, sep="/")
    earlier, sources, other_options = _terms(old), {}, {}
    for place, term in _terms(new).items():
        if place not in earlier or type(term) in unlike:
            continue
        for name, weight in flatten_dict(wanted.get(f"{term.name}", {}), sep="/").items():
            source = f"{earlier[place].name}/{name}"
            if source in before and before[source].shape == weight.shape:
                sources[f"{term.name}/{name}"] = source
                if options := _differing_options(earlier[place], term):
                    other_options[f"{term.name}"] = options
    started, dropped = after.keys() - sources.keys(), before.keys() - set(sources.values())
    return Transfer(sources, sorted(started), sorted(dropped), other_options)


def _terms(scheme: Combined) -> dict[tuple[type, tuple[int, ...]], PositionScheme]:
    bound = scheme.bind({})
    pairs = zip(bound.terms, bound.layers, strict=True)
    return {(type(term), tuple(layers)): term for term, layers in pairs}


def _differing_options(old: PositionScheme, new: PositionScheme) -> list[str]:
    return [name for name in option_defaults(type(new)) if getattr(old, name) != getattr(new, name)]
