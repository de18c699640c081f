"""Masked language modelling: an encoder that predicts masked tokens (Devlin et al. 2019)."""

from collections.abc import Iterator

from locant.config.schema import Config
from locant.metrics.metric import Metric, perplexity
from locant.tasks.description import Curve, Description
from locant.tasks.language_model import perplexity_curve


class MaskedLanguageModelDescription(Description):
    name = "masked_lm"
    implementation = "locant.tasks.masked_lm.task:MaskedLanguageModelling"
    commands = ("evaluate", "inspect")
    stacks = ("encoder",)
    family = "text_encoder"
    traits = ("text", "token_outputs", "documents", "masking")
    purpose = "masked language modelling"
    example = "document"
    unit = "masked tokens"
    outputs = "log-likelihoods"
    scoring = (
        "Perplexity is per masked token, in windows of {length} tokens, and cannot be "
        "compared with that of a left-to-right model"
    )
    gives_answers = False

    def clashes(self, config: Config) -> Iterator[str]:
        return too_short_for_special_tokens(config)

    def metrics(self, config: Config) -> list[Metric]:
        return [perplexity("perplexity", "masked perplexity")]

    def signature_parts(self, config: Config, vocabulary: str) -> list[str]:
        return [f"vocabulary:{vocabulary[:8]}", f"mask_rate:{config.train.mask_rate}"]

    def window(self, config: Config, metric: Metric) -> int:
        return config.data.max_length

    def curve(self, config: Config) -> Curve:
        return perplexity_curve("masked perplexity")


def too_short_for_special_tokens(config: Config) -> Iterator[str]:
    if config.data.max_length < 5:
        yield "data.max_length must be at least 5, to hold a text and its special tokens."


DESCRIPTION = MaskedLanguageModelDescription()
