"""Diagnostic tasks: the registry of generators, their splits, and the built-in generators.

Stored runs and recorded scores depend on exactly these examples, so a test pins them.
"""

import functools
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import cycle, islice
from random import Random
from typing import NamedTuple, TypeVar

from locant.config.schema import Count, Natural
from locant.config.values import checked
from locant.errors import InputError, shown, unknown
from locant.plugins.registry import remember, running_source

Draw = Callable[[Random, int], tuple[str, str]]
_Draw = TypeVar("_Draw", bound=Draw)

# A prompt's hash assigns it to train, dev or test, so that no two of them share a prompt.
_PARTS = ("test", "dev", *["train"] * 8)
_MOST_DRAWS_AN_EXAMPLE = 100
# For each split: the part of the prompts that it draws from, and its kinds of length.
SPLITS = {
    "train": ("train", ["seen"]),
    "dev": ("dev", ["seen"]),
    "dev_unseen": ("dev", ["unseen"]),
    "test": ("test", ["seen", "unseen"]),
    "test_seen": ("test", ["seen"]),
    "test_unseen": ("test", ["unseen"]),
}


class Generator(NamedTuple):
    name: str
    draw: Draw
    seen: tuple[int, ...]
    unseen: tuple[int, ...]
    training_examples: int
    held_out_examples: int


class Example(NamedTuple):
    prompt: str
    answer: str
    length: int


GENERATORS: dict[str, Generator] = {}


def register_generator(
    name: str,
    *,
    seen: Iterable[int],
    unseen: Iterable[int] = (),
    training_examples: int = 50_000,
    held_out_examples: int = 500,
) -> Callable[[_Draw], _Draw]:
    """Decorator that makes `draw(rng, length) -> (prompt, answer)` the corpus `diagnostic:name`.

    Training has the `seen` lengths. Dev and test have `held_out_examples` of each kind of length.
    """
    if not name.isidentifier():
        raise InputError(f"a generator's name must be an identifier, not {name!r}.")
    short, long = (tuple(checked("a length", n, Natural) for n in ns) for ns in (seen, unseen))
    if not short or set(short) & set(long):
        raise InputError(f"the generator {name} needs seen lengths, none of which is also unseen.")
    training = checked("training_examples", training_examples, Count)
    held_out = checked("held_out_examples", held_out_examples, Count)

    def add(draw: _Draw) -> _Draw:
        GENERATORS[name] = Generator(name, draw, short, long, training, held_out)
        if not str(running_source()).startswith("locant."):
            remember("generator", name, draw)
        return draw

    return add


def generator(name: str) -> Generator:
    if name not in GENERATORS:
        raise InputError(f"{unknown('generator', name, GENERATORS)} Yours needs --plugin FILE.")
    return GENERATORS[name]


def examples(name: str, split: str) -> list[Example]:
    source = generator(name)
    if split not in SPLITS:
        raise unknown(f"split of diagnostic:{name}", split, SPLITS)
    part, kinds = SPLITS[split]
    if not (found := [example for kind in kinds for example in _drawn(source, part, kind)]):
        raise InputError(f"diagnostic:{name} has no unseen lengths, and so no split {split}.")
    return found


@functools.lru_cache(maxsize=32)
def _drawn(source: Generator, part: str, kind: str) -> list[Example]:
    """The part's examples at the seen or the unseen lengths. Held-out prompts all differ."""
    lengths, found = getattr(source, kind), {}
    wanted = source.training_examples if part == "train" else source.held_out_examples
    # A generator that pads could otherwise give one prompt at a seen and an unseen length.
    taken = {each.prompt for each in _drawn(source, part, "seen")} if kind == "unseen" else set()
    draws = _draws(source, Random(f"{part} {kind}"), lengths)
    for number, example in enumerate(islice(draws, _MOST_DRAWS_AN_EXAMPLE * wanted)):
        prompt = example.prompt
        if _PARTS[zlib.crc32(prompt.encode()) % len(_PARTS)] == part and prompt not in taken:
            found[number if part == "train" else prompt] = example
        if len(found) == wanted:
            break
    if lengths and len(found) < wanted:
        raise InputError(
            f"the generator {source.name} has too few different prompts: its {kind} lengths gave "
            f"{part} {len(found):,} of {wanted:,}. Lengthen them, or lower held_out_examples."
        )
    return list(found.values())


def _draws(source: Generator, rng: Random, lengths: Iterable[int]) -> Iterator[Example]:
    for length in cycle(lengths):
        try:
            prompt, answer = (" ".join(str.split(text)) for text in source.draw(rng, length))
            if not (prompt and answer):
                raise ValueError(f"it drew the prompt {shown(prompt)} and answer {shown(answer)}")
        except Exception as error:
            raise InputError(
                f"the generator {source.name} must return two texts, a prompt and its answer, and "
                f"at length {length} failed with {type(error).__name__}: {error}."
            ) from error
        yield Example(prompt, answer, length)


Texts = tuple[str, str]

_DIGITS = "0123456789"
_COPIED, _KEY, _ADDED = 4, 3, 6  # digits in a selective copy, a key, and a padded number
_ONTANON_WIDTH = 12
_LIU_INSTRUCTIONS = 256


# Python guarantees the same stream in later versions only for Random.random().
def _choices(rng: Random, symbols: Sequence[str], count: int) -> list[str]:
    return [symbols[int(rng.random() * len(symbols))] for _ in range(count)]


def _between(rng: Random, low: int, high: int) -> int:
    return low + int(rng.random() * (high + 1 - low))


def _spaced(prompt: Sequence[str], answer: Sequence[str]) -> Texts:
    return " ".join(prompt), " ".join(answer)


@register_generator("copy", seen=range(1, 11), unseen=range(11, 21))
def copy(rng: Random, length: int) -> Texts:
    digits = _choices(rng, _DIGITS, length)
    return _spaced(digits, digits)


@register_generator("reverse", seen=range(1, 11), unseen=range(11, 21))
def reverse(rng: Random, length: int) -> Texts:
    digits = _choices(rng, _DIGITS, length)
    return _spaced(digits, digits[::-1])


@register_generator("addition", seen=range(1, 5), unseen=range(5, _ADDED + 1))
def addition(rng: Random, length: int) -> Texts:
    """Two numbers of `length` digits and their sum, each reversed and padded with zeros.

    The padding keeps the digits of a column at one distance, whatever the length.
    """
    first, second = ("".join(_choices(rng, _DIGITS, length)).zfill(_ADDED) for _ in range(2))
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
    digits = _choices(rng, _DIGITS, _COPIED)
    symbols = list(digits)
    for _ in range(length):
        symbols.insert(_between(rng, 0, len(symbols)), ".")
    return _spaced(symbols, digits)


@register_generator("recall", seen=range(1, 13), unseen=range(13, 49))
def recall(rng: Random, length: int) -> Texts:
    """A key to repeat, which follows a # somewhere among `length` other digits."""
    filler, key = _choices(rng, _DIGITS, length), _choices(rng, _DIGITS, _KEY)
    index = _between(rng, 0, length)
    return _spaced([*filler[:index], "#", *key, *filler[index:]], key)


_ontanon = partial(register_generator, training_examples=200_000)


@_ontanon("ontanon_add", seen=range(1, 9), unseen=(9, 10), held_out_examples=512)
def ontanon_add(rng: Random, length: int) -> Texts:
    """The task Add of Ontañón et al. (2022). Both numbers are of seen lengths, or both unseen."""
    other = _between(rng, 1, 8) if length <= 8 else _between(rng, 9, 10)
    first, second = (int("".join(_choices(rng, _DIGITS, n))) for n in (length, other))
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
