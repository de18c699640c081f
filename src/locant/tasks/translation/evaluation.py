"""Scores a model on held-out pairs, every one of them."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

import jax

from locant import hosts
from locant.config.wording import search_in_words
from locant.data.corpus import Pair
from locant.data.lengths import power_of_two, shorten, shorten_extras
from locant.data.packing import Sentences, evaluation_batches
from locant.data.trees.tree import Tree
from locant.data.vocabulary import EOS, UNKNOWN
from locant.decoding.translator import Translation, Translator
from locant.metrics.translation import score
from locant.models.base import Params
from locant.tasks.translation.objectives import objective_for
from locant.terminal import warn

_BATCH_SLOTS, _SHORTEST_ROW = 2048, 64
_FLAGS = {
    "shortened": "sentences were over decode.max_source_length, and only their start was read",
    "cut": "translations were cut at the length limit",
    "empty": "translations are empty",
    "unknown": "sentences or their translations have characters that the vocabulary lacks",
}
_summed_loss = jax.jit(lambda objective, *inputs: objective.loss(*inputs), static_argnums=0)


class EvaluationSet:
    """Building one refuses sentences that the position scheme cannot represent."""

    def __init__(
        self,
        name: str,
        pairs: Sequence[Pair],
        language: str,
        translator: Translator,
        trees: Sequence[Tree] = (),
    ) -> None:
        self.name, self.language, self.translator = name, language, translator
        sources, self.references = zip(*pairs, strict=True)
        self.sources = list(
            translator.encode(sources, f"{name} source", translator.source_limit, translator.prefix)
        )
        self.targets = list(
            translator.encode(self.references, f"{name} reference", translator.target_limit)
        )
        self.extras = [tree.extras(translator.vocabulary) for tree in trees] or [{}] * len(pairs)

    def translate(self, translator: Translator, params: Params) -> list[Translation]:
        def own(share: range) -> list[Translation]:
            sources, extras = [self.sources[i] for i in share], [self.extras[i] for i in share]
            return translator.translate(params, sources, extras, share)

        return hosts.shared_out(own, len(self.sources))

    def loss(self, params: Params) -> float:
        """Nats per target token, EOS included, with no smoothing."""
        share = range(hosts.index(), len(self.sources), hosts.count())
        parts = hosts.on_each(lambda: self._summed_losses(params, share))
        totals, counts = zip(*chain.from_iterable(parts), strict=True)
        return math.fsum(totals) / sum(map(int, counts))

    def _summed_losses(self, params: Params, share: range) -> list[tuple[float, int]]:
        longest = self.translator.settings.max_source_length
        pairs = [[shorten(ids, longest) for ids in pair] for pair in self._encoded_pairs()]
        objective, sums = objective_for(self.translator.model), []
        # Rows as long as the one longest sentence would slow down all the others.
        lengths = {i: max(_SHORTEST_ROW, power_of_two(max(map(len, pairs[i])))) for i in share}
        for length in sorted(set(lengths.values())):
            group = [i for i, own in lengths.items() if own == length]
            extras = [shorten_extras(self.extras[i], longest) for i in group]
            source = Sentences.of([pairs[i][0] for i in group], extras)
            target = Sentences.of([pairs[i][1] for i in group])
            for batch in evaluation_batches(source, target, max(1, _BATCH_SLOTS // length), length):
                sums.append(_summed_loss(objective, params, batch))
        return jax.device_get(sums)

    def evaluate(self, params: Params) -> tuple[dict[str, Any], list[str]]:
        """The scores, and the translations that earned them."""
        settings = self.translator.settings
        translations = self.translate(self.translator, params)
        texts = [translation.text for translation in translations]
        flags = count_flags(translations)
        flags["shortened"] = sum(
            max(map(len, pair)) > settings.max_source_length for pair in self._encoded_pairs()
        )
        flags["unknown"] = sum(
            own.unknown or UNKNOWN in ids
            for own, ids in zip(translations, self.targets, strict=True)
        )
        warn_of_flags(self.name, flags)
        if blank := sum([EOS] in pair for pair in self._encoded_pairs()):
            warn(f"{self.name}: {blank:,} pairs have a blank side. They are scored like the rest.")
        scores = {
            **score(texts, [self.references], self.language, settings.paper_metric),
            "perplexity": math.exp(min(self.loss(params), 700)),  # exp overflows above 709
            "sentences": len(texts),
            "beam": settings.beam,
            "alpha": settings.alpha,
            "length_penalty": settings.length_penalty,
            "search": search_in_words(self.translator.model.config, settings),
            **flags,
        }
        return scores, texts

    def _encoded_pairs(self) -> Iterable[tuple[list[int], list[int]]]:
        return zip(self.sources, self.targets, strict=True)


def count_flags(translations: Sequence[Translation]) -> Counter[str]:
    return Counter({flag: sum(getattr(t, flag) for t in translations) for flag in _FLAGS})


def warn_of_flags(name: str, counts: Counter[str]) -> None:
    for flag, wording in _FLAGS.items():
        if counts[flag]:
            warn(f"{name}: {counts[flag]:,} {wording}.")
