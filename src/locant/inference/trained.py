"""A run's config, vocabulary and weights, ready for use."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import jax

from locant.config.combinations import idle_keys
from locant.config.keys import freeze
from locant.config.schema import Config
from locant.config.schema.decode import search_in_words
from locant.data.corpus import is_synthetic
from locant.data.dataset import Dataset
from locant.data.hashes import TextHash
from locant.errors import InputError
from locant.positions.changes import changed_schemes, scheme_roles
from locant.runs.folder import RunFolder
from locant.runs.migrations import as_first_meant, keeps_older_ramp
from locant.runs.schemes import edited, require_fitting_schemes
from locant.system.jax_runtime import DECODING_ADVICE, keep_compiled_programs, memory_advice
from locant.system.terminal import warn
from locant.tasks.build import task_class
from locant.tasks.model_checks import check_model, user_schemes
from locant.tasks.registry import describe
from locant.tasks.scheme_records import identify
from locant.training.checkpoints import Checkpoints

LINES_AT_ONCE = 4096
_Item = TypeVar("_Item")


class TrainedModel:
    """A run opened for one command. `data` and `decode` override those sections of its config."""

    def __init__(
        self,
        path: str | Path,
        positions: str | None = None,
        command: str = "evaluate",
        data: Mapping[str, Any] | None = None,
        /,
        **decode: Any,
    ) -> None:
        keep_compiled_programs()
        self.run = RunFolder.open(path)
        trained = self.run.config()
        description = describe(trained)
        if command not in description.commands:
            *others, last = description.commands
            raise InputError(
                f"{path} is a run of task={trained.task}, which this command does not fit. "
                f"Use locant {' or '.join(filter(None, [', '.join(others), last]))}."
            )
        overrides = {key: value for key, value in decode.items() if value is not None}
        if overrides.get("sample") is False:  # how the run draws its samples then plays no part
            overrides = {"temperature": 1.0, "top_k": 0, "top_p": 1.0, "seed": 0} | overrides
        schemes = (
            {}
            if positions is None
            else changed_schemes(trained.model, description.stacks, positions)
        )
        changes = {"decode": overrides, "model": schemes, "data": data or {}}
        config = freeze(trained, changes)
        if keeps_older_ramp(self.run, trained):
            config = as_first_meant(config, self.run.path)
        if schemes:
            check_model(freeze(config, {"model.attention_kernel": "xla"}))
        self.config = config
        for key in sorted(idle_keys(config) & {f"decode.{name}" for name in overrides}):
            search = search_in_words(config.model, config.decode)
            on = f"this search: {search}" if description.searches else f"task={config.task}"
            warn(f"{key} has no effect on {on}.")
        check_schemes(self.run, trained)
        self.vocabulary, summary = self.run.vocabulary(), self.run.manifest()["data"]
        stored = Dataset(description.examples, self.vocabulary, None, {}, summary)
        self.task: Any = task_class(config)(config, stored)
        params, self.steps = Checkpoints(self.run.checkpoints).model(config)
        self.params = jax.device_put(params)

    def evaluate(self, corpus: str | None) -> dict[str, Any]:
        """Scores a corpus: by default the run's copy of its test set, or of dev if it has none."""
        task, model = self.task, self.config.model
        if corpus is None:
            if self.config.data.keep_blank_lines != self.run.config().data.keep_blank_lines:
                raise InputError("to change how blank lines are read, name the corpus with --data.")
            name = self._read_stored_split()
            examples, synthetic = task.examples(name), task.data.summary[name]["synthetic"]
        else:
            name, examples, synthetic = corpus, task.read(corpus), is_synthetic(corpus)
        held_out = task.held_out_set(name, examples)
        description = describe(self.config)
        with memory_advice("Lower --lengths." if description.windows else DECODING_ADVICE):
            scores, _ = held_out.evaluate(self.params)
        return scores | {
            "data": name,
            "sha256": TextHash(held_out.pairs).hex(),
            "synthetic": synthetic,
            "weights": {"kind": self.config.decode.weights, "steps": self.steps},
            "positions": {
                role: model.schemes[role] for role in scheme_roles(model, description.stacks)
            },
        }

    def _read_stored_split(self) -> str:
        run, data = self.run, self.task.data
        if not run.splits():
            raise InputError(f"{run.path} has no test set of its own. Pass --data CORPUS.")
        split = "test" if "test" in run.splits() else "dev"
        data.texts[split] = run.pairs(split)
        if "trees" in data.summary[split]:
            data.trees[split] = run.trees(split)
        return split


def stretches(items: Iterable[_Item], at_once: int) -> Iterator[tuple[list[_Item], range]]:
    """So many items at a time, with their numbers from 0. Memory does not grow with the input."""
    items, done = iter(items), 0
    while stretch := list(islice(items, at_once)):
        yield stretch, range(done, done + len(stretch))
        done += len(stretch)


def check_schemes(run: RunFolder, trained: Config) -> None:
    run.check_own_schemes(user_schemes(trained.model))
    [now] = identify([(trained, run.vocabulary_file())])
    require_fitting_schemes(run, now)
    for name in edited(run.manifest(), now):
        warn(f"the code of the scheme {name!r} has changed since {run.path} was trained.")
