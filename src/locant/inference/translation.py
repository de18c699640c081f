"""Translating and evaluating with a translation run."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from locant.config.schema import LengthPenalty, Weights
from locant.data.corpus import Corpus, is_synthetic, is_treebank, open_corpus
from locant.data.formats.files import read_sentences
from locant.data.formats.sides import Side
from locant.data.formats.treebank_trees import read_trees
from locant.data.lengths import require_within
from locant.data.trees.source_trees import TREEBANK, SourceTrees, parser_for, warn_of_other_origin
from locant.data.trees.tree import Extras, Tree
from locant.decoding.translator import Translation, Translator
from locant.errors import InputError
from locant.inference.trained import LINES_AT_ONCE, Trained
from locant.models.architectures import build_model
from locant.tasks.translation.evaluation import EvaluationSet, count_flags, warn_of_flags
from locant.tasks.translation.forced import forced_log_probabilities
from locant.training.runtime import DECODING_ADVICE, memory_advice


def translate(
    run: str | Path,
    sentences: Iterable[str] | Path,
    *,
    beam: int | None = None,
    alpha: float | None = None,
    length_penalty: LengthPenalty | None = None,
    batch_size: int | None = None,
    weights: Weights | None = None,
    positions: str | None = None,
    **decode: Any,
) -> list[str]:
    """One translation for each sentence, in order. Unset options come from the run's config.

    A `Path` is read as a file, which for a tree scheme may be CoNLL-U. `positions` is the run's
    scheme with other values for the options that are meant for evaluation. Any other `decode` key
    of the config is an option too, such as `sample=True`.
    """
    if isinstance(sentences, str):
        raise InputError("translate takes a list of sentences, not one string.")
    decode |= {"beam": beam, "alpha": alpha, "length_penalty": length_penalty}
    model = TrainedModel(run, positions, 1, **decode, batch_size=batch_size, weights=weights)
    name = str(sentences) if isinstance(sentences, Path) else "the input"
    return [each.text for stretch in model.translate(sentences, name) for each in stretch]


class Source(NamedTuple):
    """A sentence as the encoder reads it."""

    ids: list[int]
    extras: Extras  # each token's place in the tree, if the scheme needs it


class TrainedModel(Trained):
    def __init__(
        self, path: str | Path, positions: str | None = None, n_best: int = 1, /, **decode: Any
    ) -> None:
        super().__init__(path, ["translation"], positions, decode)
        config, prefix = self.config, self.config.data.source_prefix
        model = build_model(config.model, len(self.vocabulary))
        self.translator = Translator(model, self.vocabulary, config.decode, prefix, n_best)

    def sources(
        self, sentences: Iterable[str] | Path, name: str, at_once: int = LINES_AT_ONCE
    ) -> Iterator[Source]:
        """Of raw sentences, or of a file in any format. Messages call them `name`."""
        vocabulary, texts = self.translator.vocabulary, self._texts(sentences)
        if self.translator.model.needs_trees():
            if isinstance(sentences, Path) and is_treebank(sentences):
                origin, trees = TREEBANK, read_trees(sentences)
            else:
                parser = parser_for(name, self.config.data)
                origin, trees = parser.label, parser.parse(texts, name, at_once)
            self._check_origin(name, origin)
            sources = (Source(vocabulary.encode(t.text), t.extras(vocabulary)) for t in trees)
        else:
            prefix = self.translator.prefix
            sources = (Source(vocabulary.encode(text, prefix), {}) for text in texts)
        for line, source in enumerate(sources, start=1):
            require_within(self.translator.source_limit, len(source.ids), f"{name}, line {line}")
            yield source

    def translate(
        self, sentences: Iterable[str] | Path, name: str, at_once: int = LINES_AT_ONCE
    ) -> Iterator[list[Translation]]:
        """Yields translations a stretch at a time, so memory does not grow with the input."""
        sources, done = self.sources(sentences, name, at_once), 0
        flags: Counter[str] = Counter()
        while stretch := list(islice(sources, at_once)):
            ids, extras = zip(*stretch, strict=True)
            lines, done = range(done, done + len(ids)), done + len(ids)
            with memory_advice(DECODING_ADVICE):
                translations = self.translator.translate(self.params, ids, extras, lines)
            flags += count_flags(translations)
            yield translations
        warn_of_flags(name, flags)

    def force(self, sentences: Path, name: str, translations: Path) -> list[tuple[float, int]]:
        """Each given translation's log-probability, and its tokens with EOS."""
        translator, longest = self.translator, self.config.decode.max_source_length
        texts = read_sentences(translations, Side("target", self.config.data.target_lang))
        targets = list(translator.encode(texts, str(translations), translator.target_limit))
        sources = list(self.sources(sentences, name))
        if len(sources) != len(targets):
            raise InputError(
                f"{name} has {len(sources):,} lines, and {translations} has {len(targets):,}."
            )
        ids, extras = [source.ids for source in sources], [source.extras for source in sources]
        for line, pair in enumerate(zip(ids, targets, strict=True), start=1):
            if max(map(len, pair)) > longest:
                raise InputError(f"line {line} is over decode.max_source_length, {longest} tokens.")
        with memory_advice(DECODING_ADVICE):
            found = forced_log_probabilities(translator, self.params, ids, extras, targets)
        return list(zip(found, map(len, targets), strict=True))

    def evaluate(self, corpus: str | None) -> dict[str, Any]:
        """By default on the run's own copy of its test set, or of dev if it has none."""
        data = self.config.data
        needs_trees = self.translator.model.needs_trees()
        if corpus is None:
            name = self.own_split()
            pairs, synthetic = self.run.pairs(name), self.run.manifest()["data"][name]["synthetic"]
            trees = self.run.trees(name) if needs_trees else []
        else:
            name, synthetic = corpus, is_synthetic(corpus)
            opened = open_corpus(corpus, data.source_lang, data.target_lang)
            pairs, trees = list(opened), self._trees(opened, name) if needs_trees else []
        held_out = EvaluationSet(name, pairs, data.target_lang, self.translator, trees)
        with memory_advice(DECODING_ADVICE):
            scores, _ = held_out.evaluate(self.params)
        return scores | self.conditions(name, pairs, synthetic)

    def _texts(self, sentences: Iterable[str] | Path) -> Iterator[str]:
        if isinstance(sentences, Path):
            return read_sentences(sentences, Side("source", self.config.data.source_lang))
        return map(str.strip, sentences)

    def _trees(self, corpus: Corpus, name: str) -> list[Tree]:
        trees = SourceTrees(corpus, name, self.config.data)
        self._check_origin(name, trees.origin)
        return list(trees)

    def _check_origin(self, name: str, origin: str) -> None:
        warn_of_other_origin(name, origin, self.run.manifest()["data"]["train"]["trees"]["origin"])
