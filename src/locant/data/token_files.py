"""A training corpus as token ids, streamed into the cache and then memory-mapped."""

from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from locant.data.cache import mapped
from locant.data.corpus import Pair
from locant.data.packing import Sentences
from locant.data.splits import Tally, TrainingSplit
from locant.system.terminal import counted

_CHARACTERS_AT_ONCE = 1_000_000

# Gives for each example its ids on every side, or else a reason from FATES not to train on it.
Encoder = Callable[[list[Pair]], Iterable[Sequence[list[int]] | str]]


def write_tokens(
    folder: Path, training: TrainingSplit, sides: Sequence[str], encode: Encoder
) -> Tally:
    """Writes the ids of the examples that are trained on, for `load_sentences`."""

    def written(writers: list[_SentenceWriter]) -> Iterator[tuple[Pair, str | None]]:
        for block in _blocks(counted(training, "Encoding", len(training.fates))):
            encoded = iter(encode([pair for pair, fate in block if fate is None]))
            for pair, fate in block:
                if isinstance(outcome := fate or next(encoded), str):
                    yield pair, outcome
                    continue
                for writer, ids in zip(writers, outcome, strict=True):
                    writer.add(ids)
                yield pair, None

    with ExitStack() as stack:
        return Tally.of(written([_SentenceWriter(folder, side, stack) for side in sides]))


def load_sentences(folder: Path, side: str) -> Sentences:
    return Sentences(
        tokens=mapped(folder / f"{side}.tokens", np.int32),
        offsets=mapped(folder / f"{side}.offsets", np.int64),
    )


class _SentenceWriter:
    def __init__(self, folder: Path, side: str, stack: ExitStack) -> None:
        self._tokens = stack.enter_context((folder / f"{side}.tokens").open("wb"))
        self._offsets = stack.enter_context((folder / f"{side}.offsets").open("wb"))
        self._end = 0
        self.add([])

    def add(self, ids: list[int]) -> None:
        self._end += len(ids)
        self._tokens.write(array("i", ids))
        self._offsets.write(array("q", [self._end]))


def _blocks(examples: Iterable[tuple[Pair, str | None]]) -> Iterator[list[tuple[Pair, str | None]]]:
    block, size = [], 0
    for pair, fate in examples:
        block.append((pair, fate))
        if (size := size + len(pair.source) + len(pair.target)) >= _CHARACTERS_AT_ONCE:
            yield block
            block, size = [], 0
    if block:
        yield block
