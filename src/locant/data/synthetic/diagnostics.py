"""The built-in generators: small diagnostic tasks, and those of two papers.

Stored runs and recorded scores depend on exactly these examples, so a test pins them.
"""

from collections.abc import Sequence
from functools import partial
from random import Random

from locant.data.synthetic.generators import register_generator

Texts = tuple[str, str]

_DIGITS = "0123456789"
_COPIED, _KEY, _ADDED = 4, 3, 6  # digits in a selective copy, a key, and a padded number
_ONTANON_WIDTH = 12
_LIU_INSTRUCTIONS = 256


# Of Random's methods, only random() is promised to stay the same in later Pythons.
def _drawn(rng: Random, symbols: Sequence[str], count: int) -> list[str]:
    return [symbols[int(rng.random() * len(symbols))] for _ in range(count)]


def _between(rng: Random, low: int, high: int) -> int:
    return low + int(rng.random() * (high + 1 - low))


def _spaced(prompt: Sequence[str], answer: Sequence[str]) -> Texts:
    return " ".join(prompt), " ".join(answer)


@register_generator("copy", seen=range(1, 11), unseen=range(11, 21))
def copy(rng: Random, length: int) -> Texts:
    digits = _drawn(rng, _DIGITS, length)
    return _spaced(digits, digits)


@register_generator("reverse", seen=range(1, 11), unseen=range(11, 21))
def reverse(rng: Random, length: int) -> Texts:
    digits = _drawn(rng, _DIGITS, length)
    return _spaced(digits, digits[::-1])


@register_generator("addition", seen=range(1, 5), unseen=range(5, _ADDED + 1))
def addition(rng: Random, length: int) -> Texts:
    """Two numbers of `length` digits and their sum, all units first and padded with zeros.

    The padding keeps the digits of a column at one distance, whatever the length.
    """
    first, second = ("".join(_drawn(rng, _DIGITS, length)).zfill(_ADDED) for _ in range(2))
    total = str(int(first) + int(second)).zfill(_ADDED + 1)
    return _spaced(f"{first[::-1]}+{second[::-1]}=", total[::-1])


@register_generator("flip_flop", seen=range(4, 15), unseen=range(15, 61))
def flip_flop(rng: Random, length: int, ignore: float = 0.8) -> Texts:
    """`length` instructions that start with a write and end with a read of the last written bit."""
    symbols, memory = [], ""
    for step in range(length - 1):
        bit, draw = "01"[rng.random() < 0.5], rng.random()
        instruction = "w" if not step or draw < (1 - ignore) / 2 else "ir"[draw < 1 - ignore]
        memory = bit if instruction == "w" else memory
        symbols += [instruction, memory if instruction == "r" else bit]
    return _spaced([*symbols, "r"], memory)


@register_generator("selective_copy", seen=range(11), unseen=range(11, 41))
def selective_copy(rng: Random, length: int) -> Texts:
    """Digits among `length` blanks, to be copied without them."""
    digits = _drawn(rng, _DIGITS, _COPIED)
    symbols = list(digits)
    for _ in range(length):
        symbols.insert(_between(rng, 0, len(symbols)), ".")
    return _spaced(symbols, digits)


@register_generator("recall", seen=range(1, 13), unseen=range(13, 49))
def recall(rng: Random, length: int) -> Texts:
    """A key to repeat, which follows a # somewhere among `length` other digits."""
    filler, key = _drawn(rng, _DIGITS, length), _drawn(rng, _DIGITS, _KEY)
    place = _between(rng, 0, length)
    return _spaced([*filler[:place], "#", *key, *filler[place:]], key)


_ontanon = partial(register_generator, training_examples=200_000)


@_ontanon("ontanon_add", seen=range(1, 9), unseen=(9, 10), held_out_examples=512)
def ontanon_add(rng: Random, length: int) -> Texts:
    """The task Add of Ontañón et al. (2022). Both numbers are of seen lengths, or both unseen."""
    other = _between(rng, 1, 8) if length <= 8 else _between(rng, 9, 10)
    first, second = (int("".join(_drawn(rng, _DIGITS, n))) for n in (length, other))
    a, b, total = (str(n).zfill(_ONTANON_WIDTH) for n in (first, second, first + second))
    return _spaced(f"{a}+{b}", total)


_ontanon("ontanon_reverse", seen=range(1, 17), unseen=range(17, 25), held_out_examples=1024)(
    reverse
)


def _any_read(rng: Random, length: int, ignore: float) -> Texts:
    """A sequence cut at a read, which is drawn uniformly from the reads of all sequences."""
    inner_reads = (length - 2) * (1 - ignore) / 2
    is_last = rng.random() * (inner_reads + 1) < 1
    return flip_flop(rng, length if is_last else _between(rng, 2, length - 1), ignore)


# Liu et al. (2023). Training takes whole sequences, and a test scores one read of each.
_liu = partial(register_generator, seen=[_LIU_INSTRUCTIONS], training_examples=20_000)
_liu("liu_flip_flop")(flip_flop)
for _name, _ignore in {"usual": 0.8, "sparse": 0.98, "dense": 0.1}.items():
    _liu(f"liu_{_name}_reads", held_out_examples=1000)(partial(_any_read, ignore=_ignore))
