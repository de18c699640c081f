"""Completion: a decoder-only model that reads a prompt and writes its answer."""

from typing import Any

from locant.config.schema import Config
from locant.data.formats.records import accepted_answers
from locant.metrics.answers import EXACT_MATCH, symbol_kind, token_accuracy, verbatim_match
from locant.metrics.metric import Metric
from locant.tasks.description import Description, Sample


class CompletionDescription(Description):
    name = purpose = "completion"
    implementation = "locant.tasks.completion.task:Completion"
    commands = ("generate", "evaluate", "inspect")
    stacks = ("decoder",)
    family = "text_decoder"
    traits = ("text", "token_outputs", "prompts")
    example = "example"
    unit = "target tokens"
    outputs = "answers"
    scoring = (
        "Exact match is the share of answers that are wholly right, and token accuracy the share "
        "of the references' symbols that the answers have in the same place"
    )
    searches = constant_is_suspect = True
    length_splits = ("dev", "test")

    def defaults(self, config: Config) -> dict[str, Any]:
        return super().defaults(config) | {"data.verbatim": True}

    def metrics(self, config: Config) -> list[Metric]:
        # A vocabulary of words cannot write spaces, so only its line breaks can count.
        verbatim = verbatim_match("word" if config.data.vocabulary == "word" else "character")
        accuracy = token_accuracy(symbol_kind(config.data.vocabulary))
        return [verbatim if config.data.verbatim else EXACT_MATCH, accuracy]

    def signature(self, config: Config, vocabulary: str = "") -> str:
        data = config.data
        spaces = "|spaces:kept" if data.verbatim and data.vocabulary != "word" else ""
        return f"task:{self.name}|case:mixed|unit:{symbol_kind(data.vocabulary)}{spaces}"

    def sample(self, source: str, reference: str) -> Sample:
        return [("prompt", source), *(("reference", text) for text in accepted_answers(reference))]


DESCRIPTION = CompletionDescription()
