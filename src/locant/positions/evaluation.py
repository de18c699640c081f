"""How a finished run's scheme may change without training again."""

from locant.errors import InputError
from locant.positions.parser import Term, parse
from locant.positions.registry import SCHEMES
from locant.system.terminal import note_once


def has_same_terms(trained: str, asked: str) -> bool:
    """Whether `asked` has the terms of `trained` in order, and besides only training-free ones."""
    return _paired(parse(trained), parse(asked)) is not None


def require_same_weights(trained: str, asked: str) -> None:
    """Refuses `asked` unless it differs from `trained` only in what is meant for evaluation."""
    refusal = f"a model trained with {trained!r} cannot be used with {asked!r}"
    if (pairs := _paired(parse(trained), parse(asked))) is None:
        free = ", ".join(sorted(name for name, scheme in SCHEMES.items() if scheme.training_free))
        raise InputError(
            f"{refusal}: the schemes must be the same, in the same order. Only these need no "
            f"training: {free}. To train it further with another scheme, see train.start_from."
        )
    for old, new in pairs:
        options = SCHEMES[old.name].evaluation_options
        for option, value in old.settings.items():
            if new.settings[option] == value:
                continue
            if option not in options:
                hint = f" Only these may change: {', '.join(options)}." if options else ""
                raise InputError(f"{refusal}: {old.name}'s {option} is fixed by training.{hint}")
            if option in new.options:
                continue
            reset = f"{asked!r} leaves out {old.name}'s {option}={value}, with which it trained"
            if option == "base":  # no stretch means to change it, and every score would suffer
                raise InputError(f"{reset}. Repeat it, or give the new base.")
            note_once(f"warning: {reset}, so that is {new.settings[option]}.")


def _paired(trained: list[Term], asked: list[Term]) -> list[tuple[Term, Term]] | None:
    """Each trained term with the asked one that takes its place, which may be a subclass."""
    waiting, pairs = list(trained), []
    for term in asked:
        scheme = SCHEMES[term.name]
        if waiting and term.pattern == waiting[0].pattern:
            extends = scheme.training_free and issubclass(scheme, SCHEMES[waiting[0].name])
            if term.name == waiting[0].name or extends:
                pairs.append((waiting.pop(0), term))
                continue
        if not scheme.training_free or (scheme.__base__ in SCHEMES.values()):
            return None
    return None if waiting else pairs
