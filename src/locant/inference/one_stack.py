"""Evaluating a run of any task but translation."""

from functools import cached_property
from typing import Any

from locant.data.corpus import is_synthetic
from locant.inference.trained import Trained
from locant.tasks.kind import Kind
from locant.tasks.kinds import KINDS
from locant.training.runtime import memory_advice


class OneStack(Trained):
    @cached_property
    def kind(self) -> Kind:
        facts = self.run.manifest()["data"].get("train", {})
        return KINDS[self.config.task](self.config, self.vocabulary, facts)

    def evaluate(self, corpus: str | None) -> dict[str, Any]:
        if corpus is None:
            name = self.own_split()
            pairs, synthetic = self.run.pairs(name), self.run.manifest()["data"][name]["synthetic"]
            examples = self.kind.examples(pairs, name)
        else:
            name, synthetic = corpus, is_synthetic(corpus)
            pairs, examples = self.kind.read(corpus)
        with memory_advice("Lower --lengths, --batch-size or --beam."):
            scores, _ = self.kind.held_out(name, examples).evaluate(self.params)
        return scores | self.conditions(name, pairs, synthetic)
