"""Completion: a decoder alone that reads a prompt and writes its answer."""

from locant.config.schema import Config
from locant.metrics.answers import EXACT_MATCH, symbol_kind, token_accuracy
from locant.metrics.metric import Metric
from locant.tasks.description import Description, Rows


class CompletionDescription(Description):
    name = purpose = "completion"
    implementation = "locant.tasks.completion.task:Completion"
    commands = ("generate", "evaluate", "inspect")
    stacks = ("decoder",)
    family = "text_decoder"
    traits = ("text", "token_outputs", "prompts")
    example = "example"
    unit = "target tokens"
    output = "answer"
    scoring = (
        "Exact match is the share of answers that are wholly right, and token accuracy the share "
        "of the references' symbols that the answers have in the same place"
    )
    searches = has_lengths = constant_is_suspect = True
    length_splits = ("dev", "test")

    def metrics(self, config: Config) -> list[Metric]:
        return [EXACT_MATCH, token_accuracy(symbol_kind(config.data.vocabulary))]

    def signature(self, config: Config, vocabulary: str = "") -> str:
        return f"task:{self.name}|case:mixed|unit:{symbol_kind(config.data.vocabulary)}"

    def sample(self, source: str, reference: str) -> Rows:
        return [("prompt", source), ("reference", reference)]


DESCRIPTION = CompletionDescription()
