"""Classification: an encoder that labels or rates a text or a pair of texts, as in GLUE."""

from collections.abc import Iterator
from typing import Any, get_args

from locant.config.schema import Config
from locant.config.schema.data import GlueName
from locant.metrics.answers import ACCURACY, F1, MATTHEWS, PEARSON, SPEARMAN
from locant.metrics.metric import Metric
from locant.tasks.description import Description, Sample, Suite
from locant.tasks.masked_lm import too_short_for_special_tokens

_GLUE_METRICS = {"cola": [MATTHEWS], "mrpc": [F1, ACCURACY], "qqp": [F1, ACCURACY]}


class ClassificationDescription(Description):
    name = "classification"
    implementation = "locant.tasks.classification.task:Classification"
    commands = ("predict", "evaluate", "inspect")
    stacks = ("encoder",)
    family = "text_encoder"
    traits = ("text", "labelled_text")
    suite = Suite("GLUE", "data.glue", get_args(GlueName), {"MNLI": ("mnli", "mnli_mismatched")})
    purpose = "labelling or rating text"
    example = "example"
    unit = "training examples"
    outputs = "predictions"
    scoring = "Scores are times 100"
    constant_is_suspect = True

    def defaults(self, config: Config) -> dict[str, Any]:
        return super().defaults(config) | {"data.no_label": "auto", "data.truncate": False}

    def clashes(self, config: Config) -> Iterator[str]:
        yield from too_short_for_special_tokens(config)
        data = config.data
        if data.regression and data.glue not in ("", "stsb"):
            yield f"data.regression cannot go with data.glue={data.glue}, whose answers are labels."

    def metrics(self, config: Config) -> list[Metric]:
        if config.data.is_regression:
            return [PEARSON, SPEARMAN]
        return list(_GLUE_METRICS.get(config.data.glue, [ACCURACY]))

    def signature_parts(self, config: Config, vocabulary: str) -> list[str]:
        data = config.data
        if data.glue and not (data.dev or data.test):
            return [f"glue:{data.glue}", "dev:held_out_from_train"]  # so it is not GLUE's dev set
        return [f"glue:{data.glue}"] if data.glue else []

    def sample(self, source: str, label: str) -> Sample:
        return [*(("text", text) for text in source.split("\t")), ("reference", label)]


DESCRIPTION = ClassificationDescription()
