"""Passkey retrieval: can the model repeat a number from far back (Mohtashami and Jaggi 2023)?"""

import re
from collections.abc import Callable, Sequence
from itertools import cycle, islice
from typing import Any

import numpy as np

from locant.data.lengths import require_within
from locant.decoding.continuation import TextGenerator
from locant.errors import InputError
from locant.models.base import Params
from locant.tasks.base import Task

ANSWER_TOKENS, LARGEST_KEY = 10, 50_000
_INSTRUCTION = "A pass key is hidden in the long text below. Find it, for you will be asked."
_FILLER = "The road is long.", "The river is wide.", "The hills are bare.", "We walk on."
_NEEDLE = "The pass key is {0}. Keep it in mind. {0} is the pass key."
_QUESTION = "What is the pass key? The pass key is"


def retrieve(
    task: Task, params: Params, lengths: Sequence[int], depths: int, trials: int
) -> dict[str, Any]:
    """The percentage of keys found at each length and depth, and every answer.

    All lengths, and all models, get the same keys.
    """
    require_within(task.length_limit, max(lengths), "--lengths")
    shares = np.linspace(0, 1, depths).tolist() if depths > 1 else [0.5]
    keys = np.random.RandomState(0).randint(1, LARGEST_KEY + 1, (depths, trials)).tolist()
    asked = [(share, key) for share, some in zip(shares, keys, strict=True) for key in some]
    generator = TextGenerator(task.model, task.vocabulary, task.config.decode, ANSWER_TOKENS, True)
    answers = []
    for length in lengths:
        prompts = [prompt(task.input_ids, key, share, length) for share, key in asked]
        for (share, key), (ids, _) in zip(asked, generator(params, prompts), strict=True):
            answer = task.vocabulary.decode(ids)
            trial = {"length": length, "depth": share, "key": key, "answer": answer}
            answers.append(trial | {"found": is_found(key, answer)})
    found = np.reshape([each["found"] for each in answers], (len(lengths), depths, trials))
    grid = {"lengths": list(lengths), "depths": shares, "trials": trials}
    return grid | {"accuracy": (100 * found.mean(axis=2)).tolist(), "answers": answers}


def prompt(encode: Callable[[str], list[int]], key: int, depth: float, length: int) -> list[int]:
    """The longest prompt that fits `length` with its answer. The key is at relative `depth`."""

    def with_filler(sentences: int) -> list[int]:
        text = list(islice(cycle(_FILLER), sentences))
        text.insert(round(depth * sentences), _NEEDLE.format(key))
        return encode(f"{_INSTRUCTION}\n{' '.join(text)}\n{_QUESTION}")

    budget, bare = length - ANSWER_TOKENS, len(with_filler(0))
    if bare > budget:
        raise InputError(
            f"a passkey's prompt and answer need at least {bare + ANSWER_TOKENS} of this model's "
            f"tokens, and --lengths has {length}."
        )
    sentences = (budget - bare) * len(_FILLER) // (len(with_filler(len(_FILLER))) - bare)
    while len(with_filler(sentences + 1)) <= budget:
        sentences += 1
    while len(ids := with_filler(sentences)) > budget:
        sentences -= 1
    return ids


def is_found(key: int, answer: str) -> bool:
    """Whether the answer's first whole number is the key."""
    return re.findall(r"\d+", answer)[:1] == [str(key)]
