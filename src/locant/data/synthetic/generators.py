"""Generators by name, and the splits that are drawn from them, one example at a time."""

import functools
import zlib
from collections.abc import Callable, Iterable, Iterator
from itertools import cycle, islice
from random import Random
from typing import NamedTuple, TypeVar

from locant.config.schema import Count, Natural
from locant.config.values import checked
from locant.errors import InputError, shown, unknown
from locant.plugins.loading import running_source

Draw = Callable[[Random, int], tuple[str, str]]
_Draw = TypeVar("_Draw", bound=Draw)

# A prompt's hash gives it to one part for good, so that no two parts can share it.
_PARTS = ("test", "dev", *["train"] * 8)
_MOST_DRAWS_AN_EXAMPLE = 100
# For each split: its part, and which lengths it has.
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
    plugin: str | None  # the user's file or module that would register it again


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
        plugin = running_source()
        is_ours = str(plugin).startswith("locant.")
        GENERATORS[name] = Generator(
            name, draw, short, long, training, held_out, None if is_ours else plugin
        )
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
    # Else a generator that pads could give a held-out prompt at both kinds of length.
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
