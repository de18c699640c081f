"""A run's config, vocabulary and weights, ready for use."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax

from locant.config.combinations import idle_keys
from locant.config.keys import freeze
from locant.config.schema import DECODER_ONLY, ModelConfig
from locant.config.wording import search_in_words
from locant.data.corpus import Pair
from locant.data.hashes import TextHash
from locant.errors import InputError
from locant.positions.evaluation import require_same_weights
from locant.positions.parser import parse
from locant.runs.folder import RunFolder
from locant.tasks.translation.task import user_schemes
from locant.terminal import note, warn
from locant.training.checkpoints import Checkpoints
from locant.training.runtime import keep_compiled_programs

LINES_AT_ONCE = 4096
_COMMANDS = {"translation": "translate, evaluate or inspect"} | dict.fromkeys(
    DECODER_ONLY, "generate or evaluate"
)


class Trained:
    """Refuses a run of none of the `tasks`. `decode` overrides that section, where not None."""

    def __init__(
        self,
        path: str | Path,
        tasks: Sequence[str],
        positions: str | None,
        decode: Mapping[str, Any],
        data: Mapping[str, Any] | None = None,
    ) -> None:
        keep_compiled_programs()
        self.run = RunFolder.open(path)
        trained = self.run.config()
        if trained.task not in tasks:
            raise InputError(
                f"{path} is a run of task={trained.task}, which this command does not fit. "
                f"Use locant {_COMMANDS.get(trained.task, 'evaluate')}."
            )
        overrides = {key: value for key, value in decode.items() if value is not None}
        if overrides.get("sample") is False:  # how the run draws its samples then plays no part
            overrides = {"temperature": 1.0, "top_k": 0, "top_p": 1.0, "seed": 0} | overrides
        schemes = {} if positions is None else _changed_schemes(trained.model, positions)
        changes = {"decode": overrides, "model": schemes, "data": data or {}}
        self.config = config = freeze(trained, changes)
        for key in sorted(idle_keys(config) & {f"decode.{name}" for name in overrides}):
            search = search_in_words(config.model, config.decode)
            on = f"this search: {search}" if config.task in _COMMANDS else f"task={config.task}"
            warn(f"{key} has no effect on {on}.")
        for name in self.run.edited_schemes(user_schemes(config.model)):
            warn(f"the code of the scheme {name!r} has changed since {path} was trained.")
        self.vocabulary = self.run.vocabulary()
        params, self.steps = Checkpoints(self.run.checkpoints).model(config)
        self.params = jax.device_put(params)

    def own_split(self) -> str:
        """The run's copy of its test set, or of dev if it has none."""
        if not self.run.splits():
            raise InputError(f"{self.run.path} has no test set of its own. Pass --data CORPUS.")
        return "test" if "test" in self.run.splits() else "dev"

    def conditions(self, name: str, pairs: Sequence[Pair], synthetic: bool) -> dict[str, Any]:
        """What an evaluation records beside its scores."""
        model, task = self.config.model, self.config.task
        schemes = {stack: getattr(model, key) for stack, key in _scheme_keys(model).items()}
        if task != "translation":
            del schemes["encoder" if task in DECODER_ONLY else "decoder"]
        return {
            "data": name,
            "sha256": TextHash(pairs).hex(),
            "synthetic": synthetic,
            "weights": {"kind": self.config.decode.weights, "steps": self.steps},
            "positions": schemes,
        }


def _scheme_keys(model: ModelConfig) -> dict[str, str]:
    """For each stack, the config key that holds its scheme."""
    own = {stack: f"{stack}_positions" for stack in ("encoder", "decoder")}
    return {stack: key if getattr(model, key) else "positions" for stack, key in own.items()}


def _changed_schemes(model: ModelConfig, asked: str) -> dict[str, str]:
    """`asked` goes to each stack that was trained with the schemes that it names."""

    def names(text: str) -> list[str]:
        return [term.name for term in parse(text)]

    keys = _scheme_keys(model)
    changed = [key for key in keys.values() if names(getattr(model, key)) == names(asked)]
    for key in changed or keys.values():
        require_same_weights(getattr(model, key), asked)
    for stack, key in keys.items():
        if key not in changed:
            note(f"The {stack} keeps its own scheme, {getattr(model, key)}.")
    return dict.fromkeys(changed, asked)
