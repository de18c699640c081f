"""Changes the position scheme of a trained model, for scoring or for further training."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from flax.traverse_util import flatten_dict, unflatten_dict

from locant.config.schema import ModelConfig
from locant.errors import InputError
from locant.positions.base import PositionScheme
from locant.positions.combined import Combined
from locant.positions.parser import Term, parse, with_options
from locant.positions.registry import SCHEMES, option_defaults
from locant.system.terminal import note


def scheme_roles(model: ModelConfig, stacks: Sequence[str]) -> list[str]:
    """The kinds of attention that have a scheme: each stack's, and perhaps cross-attention."""
    return [*stacks] if model.cross_positions == "none" else [*stacks, "cross"]


def changed_schemes(model: ModelConfig, stacks: Sequence[str], asked: str) -> dict[str, str]:
    """The new values of the `model` keys that `--positions` changes.

    It changes every kind of attention that was trained with the terms that `asked` names.
    """
    roles = scheme_roles(model, stacks)
    matching = [role for role in roles if _paired(parse(model.schemes[role]), parse(asked))]
    # If no role matches, this raises the error that explains why.
    changes = {
        model.scheme_keys[role]: changed_scheme(model.schemes[role], asked)
        for role in matching or roles
    }
    for role in roles:
        if role not in matching:
            name = "cross-attention" if role == "cross" else role
            note(f"The {name} keeps its own scheme, {model.schemes[role]}.")
    return changes


def changed_scheme(trained: str, asked: str) -> str:
    """`asked`, with the trained value of every option that it does not name.

    Refuses a change to a term or an option that the weights depend on.
    """
    refusal = f"a model trained with {trained!r} cannot be used with {asked!r}"
    old_terms, new_terms = parse(trained), parse(asked)
    if not (pairs := _paired(old_terms, new_terms)):
        free = ", ".join(sorted(name for name, scheme in SCHEMES.items() if scheme.training_free))
        raise InputError(
            f"{refusal}: the schemes must be the same, in the same order. Only these need no "
            f"training: {free}. To train it further with another scheme, see train.start_from."
        )
    inherited = {}
    for index, old in pairs.items():
        new, changeable = new_terms[index], SCHEMES[old.name].evaluation_options
        for option, value in old.settings.items():
            if new.options.get(option, value) != value and option not in changeable:
                hint = f" Only these may change: {', '.join(changeable)}." if changeable else ""
                raise InputError(f"{refusal}: {old.name}'s {option} is fixed by training.{hint}")
        unused = SCHEMES[new.name].unused_options(old.settings | new.options)
        inherited[index] = {
            option: value
            for option, value in old.settings.items()
            if option not in new.options and option not in unused and value != new.settings[option]
        }
    return with_options(asked, inherited)


def _paired(trained: list[Term], asked: list[Term]) -> dict[int, Term]:
    """Maps the index of an asked term to the trained term that it replaces.

    The result is empty unless every trained term is replaced, in order, by the same scheme or by a
    training-free subclass of it, and every other asked term is training-free.
    """
    waiting, pairs = list(trained), {}
    for index, term in enumerate(asked):
        scheme = SCHEMES[term.name]
        if waiting and term.pattern == waiting[0].pattern:
            extends = scheme.training_free and issubclass(scheme, SCHEMES[waiting[0].name])
            if term.name == waiting[0].name or extends:
                pairs[index] = waiting.pop(0)
                continue
        if not scheme.training_free or (scheme.__base__ in SCHEMES.values()):
            return {}
    return {} if waiting else pairs


Weights = dict[str, Any]  # by term, as `Combined` holds them


class Transfer(NamedTuple):
    """Which trained weights another scheme takes over, by paths such as "shaw/key_table"."""

    sources: dict[str, str]  # for each weight that is kept, its path in the trained stack
    initialised: list[str]  # the weights that are newly initialised
    dropped: list[str]
    other_options: dict[str, list[str]]  # the changed options of each term that keeps weights

    def apply(self, trained: Weights, initial: Weights) -> Weights:
        old, new = flatten_dict(trained, sep="/"), flatten_dict(initial, sep="/")
        kept = {path: old[source] for path, source in self.sources.items()}
        return unflatten_dict(kept | {path: new[path] for path in self.initialised}, sep="/")


def transfer(
    old: Combined, new: Combined, trained: Weights, wanted: Weights, *, redefined: set[type]
) -> Transfer:
    """A weight is kept if its scheme, its layers, its name and its shape all stay.

    The schemes in `redefined` have the name of a trained one but other code, and keep nothing.
    """
    before, after = flatten_dict(trained, sep="/"), flatten_dict(wanted, sep="/")
    earlier, sources, other_options = _terms(old), {}, {}
    for kind, term in _terms(new).items():
        if kind not in earlier or type(term) in redefined:
            continue
        for name, weight in flatten_dict(wanted.get(f"{term.name}", {}), sep="/").items():
            source = f"{earlier[kind].name}/{name}"
            if source in before and before[source].shape == weight.shape:
                sources[f"{term.name}/{name}"] = source
                if options := _differing_options(earlier[kind], term):
                    other_options[f"{term.name}"] = options
    initialised, dropped = after.keys() - sources.keys(), before.keys() - set(sources.values())
    return Transfer(sources, sorted(initialised), sorted(dropped), other_options)


def _terms(scheme: Combined) -> dict[tuple[type, tuple[int, ...]], PositionScheme]:
    bound = scheme.bind({})
    pairs = zip(bound.terms, bound.layers, strict=True)
    return {(type(term), tuple(layers)): term for term, layers in pairs}


def _differing_options(old: PositionScheme, new: PositionScheme) -> list[str]:
    return [name for name in option_defaults(type(new)) if getattr(old, name) != getattr(new, name)]
