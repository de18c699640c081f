"""Summarisation: a decoder that reads an extract and writes its summary (Liu et al. 2018)."""

import json
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

from locant.config.schema import Config
from locant.metrics.metric import Metric, References
from locant.metrics.rouge import ROUGE
from locant.tasks.description import NOTABLE_NATS, Curve, Description, Sample

_SHOWN_CHARACTERS = 700


class SummarisationDescription(Description):
    name = purpose = "summarisation"
    implementation = "locant.tasks.summarisation.task:Summarisation"
    commands = ("generate", "evaluate", "inspect")
    stacks = ("decoder",)
    family = "text_decoder"
    traits = ("text", "token_outputs", "extracts")
    example = "example"
    unit = "tokens"
    outputs = "summaries"
    scoring = (
        "ROUGE is rouge-score's F-measure with stemming, times 100: the best over an "
        "example's references, and the mean over examples"
    )
    searches = True

    def defaults(self, config: Config) -> dict[str, Any]:
        return super().defaults(config) | {"data.summary_length": 0}

    def clashes(self, config: Config) -> Iterator[str]:
        data = config.data
        if data.summary_length + 2 > data.max_length:
            yield (
                f"data.summary_length ({data.summary_length}) leaves the extract no room in "
                f"data.max_length ({data.max_length})."
            )

    def metrics(self, config: Config) -> list[Metric]:
        return list(ROUGE)

    def scores(
        self, config: Config, outputs: Sequence[str], references: Sequence[str], vocabulary: str
    ) -> dict[str, Any]:
        """Each ROUGE score, and a signature that says how these references were tokenised."""
        signature = f"task:{self.name}|{ROUGE[0].signature(References.of(config, references))}"
        return super().scores(config, outputs, references, vocabulary) | {"signature": signature}

    def curve(self, config: Config) -> Curve:
        return Curve("dev_loss", "loss", lambda x: -x, NOTABLE_NATS, "falling")

    def sample(self, source: str, references: str) -> Sample:
        given = json.loads(source)
        passages = " ".join(passage for document in given["documents"] for passage in document)
        lines = [("title", given["title"])] if given["title"] else []
        lines += [("input", textwrap.shorten(passages, _SHOWN_CHARACTERS))]
        return lines + [("reference", summary) for summary in references.split("\t")]


DESCRIPTION = SummarisationDescription()
