"""Translating and evaluating with the model in a run folder."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import jax

from locant.config.combinations import idle_keys
from locant.config.keys import freeze
from locant.config.schema import LengthPenalty, ModelConfig, Weights
from locant.config.wording import search_in_words
from locant.data.corpus import Corpus, is_synthetic, is_treebank, open_corpus
from locant.data.hashes import TextHash
from locant.data.reading.formats import read_sentences
from locant.data.reading.sides import Side
from locant.data.reading.treebank_trees import read_trees
from locant.data.source_trees import TREEBANK, SourceTrees, parser_for, warn_of_other_origin
from locant.data.trees import Extras, Tree
from locant.errors import InputError
from locant.models.architectures import build_model
from locant.positions.registry import parse, require_same_weights
from locant.runs.folder import RunFolder
from locant.tasks.evaluation import EvaluationSet, count_flags, warn_of_flags
from locant.tasks.forced import forced_log_probabilities
from locant.tasks.translation import user_schemes
from locant.tasks.translator import Translation, Translator, require_within
from locant.terminal import note, warn
from locant.training.checkpoints import Checkpoints
from locant.training.runtime import DECODING_ADVICE, keep_compiled_programs, memory_advice

_LINES_AT_ONCE = 4096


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


class TrainedModel:
    """`decode` overrides keys of that section, where the value is not None."""

    def __init__(
        self, path: str | Path, positions: str | None = None, n_best: int = 1, /, **decode: Any
    ) -> None:
        keep_compiled_programs()
        self.run = RunFolder.open(path)
        overrides = {key: value for key, value in decode.items() if value is not None}
        trained = self.run.config()
        if overrides.get("sample") is False:  # how the run draws its samples then plays no part
            overrides = {"temperature": 1.0, "top_k": 0, "top_p": 1.0, "seed": 0} | overrides
        schemes = {} if positions is None else _changed_schemes(trained.model, positions)
        self.config = config = freeze(trained, {"decode": overrides, "model": schemes})
        for key in sorted(idle_keys(config) & {f"decode.{name}" for name in overrides}):
            search = search_in_words(config.model, config.decode)
            warn(f"{key} has no effect on this search: {search}.")
        for name in self.run.edited_schemes(user_schemes(config.model)):
            warn(f"the code of the scheme {name!r} has changed since {path} was trained.")
        vocabulary = self.run.vocabulary()
        model = build_model(config.model, len(vocabulary))
        prefix = config.data.source_prefix
        self.translator = Translator(model, vocabulary, config.decode, prefix, n_best)
        params, self.steps = Checkpoints(self.run.checkpoints).model(config)
        self.params = jax.device_put(params)

    def sources(
        self, sentences: Iterable[str] | Path, name: str, at_once: int = _LINES_AT_ONCE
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
        self, sentences: Iterable[str] | Path, name: str, at_once: int = _LINES_AT_ONCE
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
        data, model = self.config.data, self.config.model
        needs_trees = self.translator.model.needs_trees()
        if corpus is None:
            if not self.run.splits():
                raise InputError(f"{self.run.path} has no test set of its own. Pass --data CORPUS.")
            name = "test" if "test" in self.run.splits() else "dev"
            pairs, synthetic = self.run.pairs(name), self.run.manifest()["data"][name]["synthetic"]
            trees = self.run.trees(name) if needs_trees else []
        else:
            name, synthetic = corpus, is_synthetic(corpus)
            opened = open_corpus(corpus, data.source_lang, data.target_lang)
            pairs, trees = list(opened), self._trees(opened, name) if needs_trees else []
        held_out = EvaluationSet(name, pairs, data.target_lang, self.translator, trees)
        with memory_advice(DECODING_ADVICE):
            scores, _ = held_out.evaluate(self.params)
        return scores | {
            "data": name,
            "sha256": TextHash(pairs).hex(),
            "synthetic": synthetic,
            "weights": {"kind": self.config.decode.weights, "steps": self.steps},
            "positions": {stack: getattr(model, key) for stack, key in _scheme_keys(model).items()},
        }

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


def _scheme_keys(model: ModelConfig) -> dict[str, str]:
    """For each stack, the config key that holds its scheme."""
    own = {stack: f"{stack}_positions" for stack in ("encoder", "decoder")}
    return {stack: key if getattr(model, key) else "positions" for stack, key in own.items()}


def _changed_schemes(model: ModelConfig, asked: str) -> dict[str, str]:
    """`asked` goes to each stack that was trained with the schemes that it names."""

    def names(text: str) -> list[str]:
        return [term.name for term in parse(text)]

    keys = _scheme_keys(model)
    changed = [key for key in keys.values() if names(getattr(model, key)) == names(asked)]
    for key in changed or keys.values():
        require_same_weights(getattr(model, key), asked)
    for stack, key in keys.items():
        if key not in changed:
            note(f"The {stack} keeps its own scheme, {getattr(model, key)}.")
    return dict.fromkeys(changed, asked)
