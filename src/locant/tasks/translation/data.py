"""Turns corpora into a vocabulary and token ids, once: the results are cached by content."""

from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import numpy as np

from locant.config.schema import DataConfig
from locant.data.cache import cached
from locant.data.concatenation import CONCATENATED, groups, join_pairs
from locant.data.corpus import Pair, is_synthetic, open_corpus
from locant.data.dataset import Dataset
from locant.data.hashes import TextHash, overlap, read_known
from locant.data.packing import Sentences
from locant.data.training_text import (
    TrainingText,
    load_extras,
    load_sentences,
    with_fate,
    write_extras,
)
from locant.data.trees.parsers import open_parser
from locant.data.trees.source_trees import SourceTrees, trees_hash, warn_of_other_origin
from locant.data.trees.tree import Tree
from locant.data.vocabulary import TRAINER_OPTIONS, UNKNOWN, Vocabulary
from locant.errors import InputError
from locant.files import file_hash, read_json

Prepared = Dataset[tuple[Sentences, Sentences]]


def prepare(
    data: DataConfig, vocabulary: Vocabulary | None = None, *, trees: bool = False
) -> Prepared:
    """Builds a vocabulary from the training text, unless one is given.

    `trees` adds the sources' dependency trees, and changes nothing else.
    """
    if not data.train:
        raise InputError("no training data. Pass --config.data.train=CORPUS.")
    names = {"train": data.train, "dev": data.dev, "test": data.test}
    corpora = {
        split: open_corpus(name, data.source_lang, data.target_lang)
        for split, name in names.items()
        if name
    }
    training = TrainingText(corpora["train"], data)
    texts = {split: list(corpus) for split, corpus in corpora.items() if split != "train"}
    if data.concatenate:
        if len(texts.get("test", [])) < 2:
            raise InputError("data.concatenate joins test pairs, so data.test needs at least two.")
        names[CONCATENATED] = data.test
        texts[CONCATENATED] = list(map(join_pairs, groups(texts["test"], data.concatenate)))

    if vocabulary is None:
        library = [TRAINER_OPTIONS, version("sentencepiece")]
        key = [training.key, data.vocab_size, data.split_punctuation, library]
        folder = cached("vocabulary", key, training.write_vocabulary)
        vocabulary = Vocabulary((folder / "vocabulary.model").read_bytes())
    cleaning = data.max_length, data.max_words, data.max_ratio, data.drop_duplicates
    key = [training.key, vocabulary.sha256, data.source_prefix, cleaning]
    folder = cached("tokens", key, lambda scratch: training.write_tokens(scratch, vocabulary))

    if not data.dev:
        texts = {"dev": [Pair(*pair) for pair in read_json(folder / "held_out.json")], **texts}
    summary = {"train": read_json(folder / "summary.json")}
    for split, pairs in texts.items():
        summary[split] = {"pairs": len(pairs), "dropped": {}, "sha256": TextHash(pairs).hex()}
        summary[split]["overlap"] = overlap(pairs, read_known(folder))
    for split in summary:
        summary[split]["synthetic"] = is_synthetic(names[split] or data.train)
    source, target = (load_sentences(folder, side) for side in Pair._fields)
    summary["train"]["longest_tokens"] = max(source.longest, target.longest)
    prepared = Dataset("pairs", vocabulary, (source, target), texts, summary)
    if not vocabulary.spells_all and (lacking := _pairs_with_unknown(source, target)):
        remark = f" (lacks characters of {lacking:,} training pairs)"
        prepared = replace(prepared, vocabulary_remark=remark)
    if not trees:
        return prepared
    if data.parser:
        open_parser(data.parser)  # beside a treebank, a misspelt one would show only in `translate`
    found = {split: SourceTrees(corpus, names[split], data) for split, corpus in corpora.items()}
    return _with_trees(prepared, found, folder, data)


def _pairs_with_unknown(*sides: Sentences) -> int:
    pairs = [
        np.searchsorted(side.offsets, np.flatnonzero(side.tokens == UNKNOWN), side="right")
        for side in sides
    ]
    return len(np.union1d(*pairs))


def _with_trees(
    prepared: Prepared, found: dict[str, SourceTrees], tokens: Path, data: DataConfig
) -> Prepared:
    """`found` has the trees of each corpus, and `tokens` is the training text's cache entry."""
    training, hashes = found["train"], {"train": file_hash(found["train"].path)}
    folder = cached(
        "extras",
        [tokens.name, hashes["train"]],
        lambda new: write_extras(new, with_fate(None, training, tokens), prepared.vocabulary),
    )
    trees = {split: list(own) for split, own in found.items() if split != "train"}
    origins = {split: own.origin for split, own in found.items()}
    for split in trees:
        warn_of_other_origin(f"data.{split}", origins[split], training.origin)
    if not data.dev:
        trees["dev"] = list(with_fate("held_out", training, tokens))
        origins["dev"] = training.origin
    if data.concatenate:
        trees[CONCATENATED] = list(map(Tree.join, groups(trees["test"], data.concatenate)))
        origins[CONCATENATED] = origins["test"]

    hashes |= {split: trees_hash(own) for split, own in trees.items()}
    summary = {
        split: counts | {"trees": {"origin": origins[split], "sha256": hashes[split]}}
        for split, counts in prepared.summary.items()
    }
    source = prepared.train[0]._replace(extras=load_extras(folder))
    return replace(prepared, train=(source, prepared.train[1]), summary=summary, trees=trees)
