"""The benchmark's suite, and the recipe that makes two scores on one task comparable."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from locant.benchmarking.tasks import (
    REAL_TEXT,
    BenchmarkTask,
    Books,
    Generated,
    LanguageModel,
    Multi30k,
    Protocol,
)
from locant.config.keys import differences
from locant.config.load import resolve
from locant.config.schema import SAME_RESULTS, Config
from locant.data.synthetic.generators import GENERATORS
from locant.errors import InputError, unknown
from locant.system.files import json_hash


class BenchmarkSuite(NamedTuple):
    base: str | Path
    tasks: Mapping[str, Mapping[str, Any]]  # each generator's changes to the base
    generated: Protocol
    real_text: Mapping[str, Protocol]  # for each task

    def task(self, name: str, overrides: Mapping[str, Any]) -> BenchmarkTask:
        """A task of the suite, one on real text, or any other generator under the base's recipe."""
        task: BenchmarkTask
        if name in GENERATORS:
            task = Generated(name, resolve(self.base), self.tasks.get(name, {}), overrides)
            task.protocol = self.generated
        elif name in REAL_TEXT:
            task = REAL_TEXT[name](overrides)
            task.protocol = self.real_text[name]
        else:
            error = unknown("task", name, [*GENERATORS, *REAL_TEXT])
            raise InputError(f"{error} A generator of yours needs --plugin FILE.")
        # Keys at their default are left out, so that a new key outdates no record.
        settings = {key: new for key, (_, new) in changes_of_recipe(Config(), task.config).items()}
        version, rates = task.protocol.version, sorted(task.protocol.learning_rates)
        task.recipe = json_hash([version, sorted(settings.items()), rates, task.data])[:12]
        return task


def by_task(names: Sequence[str], overrides: Mapping[str, Any]) -> dict[str, Mapping[str, Any]]:
    """The keys that each task takes. The `data.` keys are only for the language model's corpus."""
    for key in overrides:
        is_fixed = key.startswith("data.") and LanguageModel.name not in names
        if is_fixed or key == "task" or key.endswith("positions"):
            raise InputError(f"the benchmark sets {key} itself. To choose it, use a sweep.")
    shared = {key: x for key, x in overrides.items() if not key.startswith("data.")}
    return {name: overrides if name == LanguageModel.name else shared for name in names}


def changes_of_recipe(old: Config, new: Config) -> dict[str, tuple[Any, Any]]:
    changes = differences(old, new)
    return {key: changes[key] for key in changes if key not in {*SAME_RESULTS, "seed"}}


_RECORDS = Path(__file__).with_name("baselines")
_BOOKS = Protocol(
    version=1,
    learning_rates=(),
    baselines=(
        # The table must reach the longest window, and FIRE interpolates only past its threshold.
        *("rotary", "alibi", "sinusoidal", "t5", "kerple", "fire(threshold=32)", "none"),
        *("learned(max_length=1024)", "shaw", "forgetting", "stick_breaking", "xpos"),
    ),
    records=_RECORDS / "books",
)
_GENERATED = Protocol(
    version=2,
    learning_rates=(),
    baselines=(
        *("none", "sinusoidal", "learned", "shaw", "transformer_xl", "t5", "alibi", "kerple"),
        *("rotary", "forgetting", "cope", "stick_breaking", "path", "xpos", "randomised"),
        *("canon", "pope", "scale_invariant", "cable", "selective_rope", "dape", "shifted"),
        *("abacus", "scalable_softmax", "sink"),
        # At their defaults, these would begin to act only past the longest training example.
        *("fire(threshold=8)", "rerope(window=16)", "sliding_window(size=16)"),
    ),
    records=_RECORDS,
)
_TUNED = Protocol(version=1, learning_rates=(1e-3, 3e-3, 1e-2))
STANDARD = BenchmarkSuite(
    base="diagnostic_suite",
    tasks={
        "copy": {},
        "reverse": {},
        "addition": {"data.max_length": 23, "train.batch_tokens": 22 * 23},
        "flip_flop": {},
        "selective_copy": {},
        "recall": {},
    },
    generated=_GENERATED,
    real_text={Books.name: _BOOKS, Multi30k.name: _TUNED, LanguageModel.name: _TUNED},
)
