"""The identity that a config's results would have, given the data, code and weights at hand."""

from collections.abc import Mapping
from dataclasses import replace

from locant.config.schema import Config
from locant.data.dataset import Dataset
from locant.errors import LocantError
from locant.plugins.code import Code
from locant.runs.folder import RunFolder
from locant.runs.identity import Difference, RunIdentity, ScoringIdentity, differences, refusal
from locant.tasks.plugin_code import plugin_code
from locant.training.checkpoints import Checkpoints


def identify(
    config: Config, data: Dataset, code: Mapping[str, Code] | None = None
) -> ScoringIdentity:
    """The identity of training `config` on `data` and scoring it.

    A launcher gives the `code` from `plugin_code_on_cpu`, so that it opens no accelerator.
    """
    vocabulary = data.vocabulary
    if code is None:
        code = plugin_code(config, vocabulary.model if vocabulary else None)
    sha256 = vocabulary.sha256 if vocabulary else None
    run = RunIdentity.of(config, data.summary, sha256, code, starting_weights(config))
    return ScoringIdentity.of(run, config, data.summary, code)


def starting_weights(config: Config) -> str | None:
    """The checksum of the weights that the config starts from, or None if they are gone."""
    if not config.train.start_from:
        return ""
    try:
        source = RunFolder.open(config.train.start_from)
        return str(Checkpoints(source.checkpoints).model_checksum(source.config()))
    except LocantError:  # a run that has its own checkpoint does not need them
        return None


def edited_schemes(run: RunFolder, code: Mapping[str, Code] | None = None) -> list[Difference]:
    """How the loaded schemes differ from those that the run's weights were trained with."""
    trained = run.source()
    if code is None:
        code = plugin_code(trained.config(), trained.vocabulary_file())
    stored = trained.identity().run
    return [each for each in differences(stored, replace(stored, code=code)) if each.is_of_scheme]


def require_trained_schemes(run: RunFolder, code: Mapping[str, Code] | None = None) -> None:
    """Refuses to use a run's weights with other code than they were trained with."""
    if found := edited_schemes(run, code):
        raise refusal(run.path, found)
