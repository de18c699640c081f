"""The task that each value of the config's `task` names."""

from dataclasses import replace
from typing import Any

import jax

from locant.config.schema import Config
from locant.models.architectures import build_model
from locant.models.base import Params
from locant.tasks.base import RunTask
from locant.tasks.classification.task import Classification
from locant.tasks.images.task import ImageClassification
from locant.tasks.kind import DatasetTask, Facts, Kind
from locant.tasks.language_model.task import LanguageModel
from locant.tasks.masked_lm.task import MaskedLanguageModelling
from locant.tasks.summarisation.task import Summarisation
from locant.tasks.translation.objectives import objective_for
from locant.tasks.translation.task import TranslationTask, prepare_for

# Those with one stack, which is all but translation.
KINDS: dict[str, type[Kind]] = {
    "language_model": LanguageModel,
    "summarisation": Summarisation,
    "masked_lm": MaskedLanguageModelling,
    "classification": Classification,
    "images": ImageClassification,
}


def prepare_data(config: Config, vocabulary: Any = None) -> Any:
    """Builds a vocabulary, unless one is given."""
    prepare = KINDS[config.task].prepare if config.task in KINDS else prepare_for
    return prepare(config, vocabulary)


def build_task(config: Config, vocabulary: Any = None) -> RunTask:
    data = prepare_data(config, vocabulary)
    if config.task in KINDS:
        return DatasetTask(KINDS[config.task], config, data)
    return TranslationTask(config, data)


def abstract_weights(config: Config, vocab_size: int, facts: Facts | None = None) -> Params:
    model, facts = replace(config.model, dtype="float32"), facts or {}  # "auto" would open a device

    def weights() -> Params:
        key = jax.random.key(0)
        if kind := KINDS.get(config.task):
            return kind.initial_weights(kind.network(model, vocab_size, facts), facts, key)
        return objective_for(build_model(model, vocab_size)).init(key)

    return jax.eval_shape(weights)
