"""Language modelling: a decoder that predicts each next token of a document."""

import math
from collections.abc import Iterator

from locant.config.schema import Config
from locant.metrics.metric import Metric, perplexity
from locant.tasks.description import NOTABLE_NATS, Curve, Description


class LanguageModelDescription(Description):
    name = "language_model"
    implementation = "locant.tasks.language_model.task:LanguageModel"
    commands = ("generate", "evaluate", "inspect", "passkey")
    stacks = ("decoder",)
    family = "text_decoder"
    traits = ("text", "token_outputs", "documents", "windows")
    purpose = "language modelling"
    example = "document"
    unit = "tokens"
    outputs = "log-likelihoods"
    scoring = (
        "Perplexity is per token of the vocabulary, and unless another length is named, "
        "in windows of the training length, {length} tokens"
    )
    gives_answers = False

    def clashes(self, config: Config) -> Iterator[str]:
        if (stride := config.data.eval_stride) > (longest := max(config.data.window_lengths)):
            yield (
                f"data.eval_stride ({stride}) would skip tokens, since the longest window has "
                f"{longest}. Lower it, or add a window to data.eval_lengths."
            )

    def metrics(self, config: Config) -> list[Metric]:
        lengths = config.data.window_lengths
        metrics = [perplexity("perplexity", "perplexity", 1, len(lengths))]
        if lengths[-1] > lengths[0]:
            title = f"perplexity at {lengths[-1]:,} tokens"
            metrics.append(perplexity("long_perplexity", title, len(lengths), len(lengths)))
        return metrics

    def metric_hint(self, name: str) -> str:
        hint = "For long_perplexity, add a longer window to data.eval_lengths."
        return hint if name == "long_perplexity" else ""

    def signature_parts(self, config: Config, vocabulary: str) -> list[str]:
        options = {"stride": config.data.eval_stride, "first_tokens": config.data.eval_tokens}
        return [f"vocabulary:{vocabulary[:8]}", *(f"{k}:{n}" for k, n in options.items() if n)]

    def window(self, config: Config, metric: Metric) -> int:
        return config.data.window_lengths[-1 if metric.name.startswith("long_") else 0]

    def curve(self, config: Config) -> Curve:
        return perplexity_curve("perplexity")


def perplexity_curve(title: str) -> Curve:
    return Curve("dev_perplexity", title, lambda x: -math.log(x), NOTABLE_NATS, "falling", "log")


DESCRIPTION = LanguageModelDescription()
