"""What every task but translation does with its splits: holding out, counting and hashing."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import compress
from typing import Any, TypeVar

import numpy as np
from jaxtyping import Bool

from locant.config.schema import DataConfig
from locant.data.corpus import Pair
from locant.data.hashes import Known, TextHash, overlap, short_hash
from locant.errors import InputError

_HELD_OUT_INPUTS, _HELD_OUT_SHARE = 1000, 0.05

_Split = TypeVar("_Split")


def require_training_data(data: DataConfig) -> None:
    if not data.train:
        raise InputError("no training data. Pass --config.data.train=CORPUS.")


def read_dev_and_test(data: DataConfig, read: Callable[[str], _Split]) -> dict[str, _Split]:
    return {split: read(name) for split, name in (("dev", data.dev), ("test", data.test)) if name}


def held_out(inputs: Iterable[str], data: DataConfig, unit: str) -> Bool[np.ndarray, " examples"]:
    """Without `data.dev`, the examples whose input has a low hash, so repeats go together."""
    hashes = np.fromiter((int.from_bytes(short_hash(text)) for text in inputs), np.uint64)
    if not len(hashes):
        raise InputError(f"{data.train} has only empty {unit}.")
    if data.dev:
        return np.zeros(len(hashes), bool)
    different = np.unique(hashes)
    if len(different) < 2:
        raise InputError(
            f"{data.train} needs at least two different {unit}, so that one can be held out. "
            "Or pass --config.data.dev=CORPUS."
        )
    wanted = max(1, min(_HELD_OUT_INPUTS, int(len(different) * _HELD_OUT_SHARE)))
    return hashes <= different[wanted - 1]


def with_dev(
    pairs: Sequence[Pair], texts: dict[str, list[Pair]], data: DataConfig, unit: str
) -> tuple[list[Pair], dict[str, list[Pair]]]:
    """The pairs to train on, and `texts` with the others as "dev" if it had none."""
    held = held_out((pair.source for pair in pairs), data, unit)
    return list(compress(pairs, ~held)), {"dev": list(compress(pairs, held))} | texts


def counts(examples: int, sha256: str, **dropped: int) -> dict[str, Any]:
    reasons = {reason: number for reason, number in dropped.items() if number}
    return {"pairs": examples, "dropped": reasons, "sha256": sha256}


def summarise(
    train: dict[str, Any], texts: Mapping[str, Sequence[Pair]], data: DataConfig, known: Known
) -> dict[str, dict[str, Any]]:
    """`train` has the training split's `counts`, and whatever else its task records."""
    summary = {"train": train}
    for split, pairs in texts.items():
        summary[split] = counts(len(pairs), TextHash(pairs).hex())
        summary[split]["overlap"] = overlap(pairs, known)
    return {
        split: own | {"synthetic": (getattr(data, split) or data.train).startswith("toy:")}
        for split, own in summary.items()
    }
