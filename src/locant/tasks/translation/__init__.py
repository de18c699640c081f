"""Translation: an encoder-decoder that turns a sentence into another."""

from collections.abc import Sequence
from typing import Any

from locant.config.schema import Config
from locant.metrics.metric import Metric
from locant.metrics.translation import METRICS, score
from locant.tasks.description import Curve, Description, Rows


class TranslationDescription(Description):
    name = family = purpose = output = "translation"
    implementation = "locant.tasks.translation.task:Translation"
    commands = ("translate", "evaluate", "inspect")
    stacks = ("encoder", "decoder")
    traits = ("text", "token_outputs", "sentence_pairs")
    outputs_folder = "translations"
    label_smoothing = 0.1
    example = "sentence"
    unit = "target tokens"
    translates = has_lengths = searches = True

    def metrics(self, config: Config) -> list[Metric]:
        return list(METRICS.values())

    def scores(
        self, config: Config, outputs: Sequence[str], references: Sequence[str], vocabulary: str
    ) -> dict[str, Any]:
        language, decode = config.data.target_lang, config.decode
        return score(outputs, [references], language, decode.paper_metric, decode.bleu_tokeniser)

    def signature(self, config: Config, vocabulary: str = "") -> str:
        language, tokeniser = config.data.target_lang, config.decode.bleu_tokeniser
        return score(["a"], [["a"]], language, tokeniser=tokeniser)["signature"]

    def curve(self, config: Config) -> Curve:
        return Curve("dev_bleu", "BLEU", remark=", greedy")

    def sample(self, source: str, reference: str) -> Rows:
        return [("source", source), ("reference", reference)]


DESCRIPTION = TranslationDescription()
