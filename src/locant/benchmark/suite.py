"""The benchmark's tasks, and the recipe that makes two scores on one of them comparable."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from locant.config.keys import differences, freeze
from locant.config.load import resolve
from locant.config.schema import SAME_RESULTS, Config
from locant.data.synthetic.generators import examples, generator
from locant.errors import InputError
from locant.files import json_hash

_SPLITS = ("train", "dev", "test")


class Task(NamedTuple):
    name: str
    config: Config
    recipe: str  # a hash of all that decides a score, but the scheme and the seed
    lengths: Int[np.ndarray, " examples"]  # of the test set, as its generator counts them

    @property
    def unseen(self) -> Bool[np.ndarray, " examples"]:
        return np.isin(self.lengths, generator(self.name).unseen)


class Suite(NamedTuple):
    version: int  # raise it when a change of code moves the scores
    base: str | Path
    tasks: Mapping[str, Mapping[str, Any]]  # each generator's changes to the base
    learning_rates: Sequence[float]
    baselines: Sequence[str]
    records: Path  # the folder of those baselines that have been recorded

    def task(self, name: str, overrides: Mapping[str, Any]) -> Task:
        """A task of the suite, or any other generator under the base's recipe."""
        for key in overrides:
            if key == "task" or key.startswith("data.") or key.endswith("positions"):
                raise InputError(f"the benchmark sets {key} itself. To choose it, use a sweep.")
        if not generator(name).unseen:
            raise InputError(f"the generator {name} has no unseen lengths to benchmark on.")
        drawn = {split: examples(name, split) for split in _SPLITS}
        base = resolve(self.base)
        # A row must hold every seen length, with the separator and EOS.
        longest = max(len(f"{x.prompt} {x.answer}".split()) for x in drawn["train"]) + 2
        row = max(base.data.max_length, longest)
        data = {f"data.{split}": f"diagnostic:{name}:{split}" for split in _SPLITS}
        sizes = {"data.max_length": row, "train.batch_tokens": row * base.batch_rows}
        config = freeze(base, data, sizes, self.tasks.get(name, {}), overrides)
        # Keys at their default are left out, so that a new key outdates no record.
        settings = {key: new for key, (_, new) in changes_of_recipe(Config(), config).items()}
        recipe = [self.version, sorted(settings.items()), sorted(self.learning_rates), drawn]
        lengths = np.array([example.length for example in drawn["test"]])
        return Task(name, config, json_hash(recipe)[:12], lengths)


def changes_of_recipe(old: Config, new: Config) -> dict[str, tuple[Any, Any]]:
    changes = differences(old, new)
    return {key: changes[key] for key in changes if key not in {*SAME_RESULTS, "seed"}}


STANDARD = Suite(
    version=1,
    base="diagnostic",
    tasks={
        "copy": {},
        "reverse": {"train.steps": 1000},
        "addition": {"train.steps": 1500},
        "flip_flop": {},
        "selective_copy": {},
        "recall": {},
    },
    learning_rates=(1e-3, 3e-3, 1e-2),
    baselines=(
        "none",
        "sinusoidal",
        "learned",
        "shaw",
        "transformer_xl",
        "t5",
        "alibi",
        "kerple",
        "fire",
        "rotary",
        "forgetting",
        "cope",
        "stick_breaking",
        "path",
    ),
    records=Path(__file__).with_name("baselines"),
)
