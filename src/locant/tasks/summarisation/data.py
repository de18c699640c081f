"""Documents with their summaries.

As a Pair, the source is the JSON of a title and of each document's passages, and the target is
the reference summaries with tabs between them.
"""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from locant.config.schema import DataConfig
from locant.data import splits
from locant.data.corpora.sources import family_and_split, given_file, placed_file
from locant.data.corpora.tfds.split import Split
from locant.data.corpus import Pair
from locant.data.dataset import Dataset
from locant.data.extraction import by_tfidf, split_passages, split_sentences
from locant.data.formats.fields import (
    Record,
    converted,
    json_records,
    one_line,
    parse_record,
    text_of,
)
from locant.data.hashes import TextHash, TrainedOn
from locant.data.packing import Sentences
from locant.data.synthetic import toy_tasks
from locant.data.text_vocabulary import build_vocabulary
from locant.data.vocabulary import EOS, Tokeniser
from locant.errors import InputError, unknown

_UNIT = "summaries"
_SCITLDR_SPLITS = "train", "dev", "test"
_AT_ONCE = 256


def read(name: str, data: DataConfig) -> list[Pair]:
    family, split = family_and_split(name)
    if family == "toy":
        return [
            _pair({"title": title, "source": passages, "target": summary})
            for title, passages, summary in toy_tasks.summaries(split)
        ]
    if family == "tfds":
        return _from_tfds(Split(split))
    if family == "scitldr":
        if split not in _SCITLDR_SPLITS:
            raise unknown("split of scitldr", split, _SCITLDR_SPLITS)
        path = placed_file(name, [f"scitldr/{split}.jsonl"])
    else:
        path = given_file(name, "documents with summaries", ("scitldr", "tfds", "toy"))
    return list(converted(path, json_records(path, ("source", "target")), _pair))


def from_text(line: str) -> Pair:
    """A plain document, or a JSON object as in a corpus or as stored. It needs no summary."""
    try:
        record = {"source": line}
        if line.lstrip().startswith("{") and line.lstrip()[1:].lstrip().startswith(('"', "}")):
            record = parse_record(line, ())
            if not record.keys() & {"source", "documents"}:
                raise ValueError("a JSON object needs the field source")
            record.setdefault("source", record.get("documents", ""))
        return Pair(_source(record), "")
    except ValueError as error:
        raise InputError(f"{error}.") from None


def encode(
    pairs: Sequence[Pair], vocabulary: Tokeniser, data: DataConfig
) -> tuple[Sentences, Sentences]:
    """Each extract, cut to leave `data.summary_length` tokens, and each first reference, whole."""
    firsts = [pair.target.split("\t")[0] for pair in pairs]
    extracts = list(_extracts(pairs, vocabulary, data))
    return Sentences.of(extracts), Sentences.of(vocabulary.encode_all(firsts))


def baselines(pairs: Sequence[Pair]) -> dict[str, list[str]]:
    inputs = [_title_and_passages(pair) for pair in pairs]
    return {
        "first sentence": [split_sentences(own[0])[0] if own else "" for _, own in inputs],
        "tf-idf": [by_tfidf(title, own)[0] if own else "" for title, own in inputs],
    }


def prepare(
    data: DataConfig, vocabulary: Tokeniser | None = None
) -> Dataset[tuple[Sentences, Sentences]]:
    """One training example for each reference. "empty" and "held_out" count whole inputs."""
    splits.require_training_data(data)
    whole = read(data.train, data)
    filled = [pair for pair in whole if _title_and_passages(pair)[1]]
    texts = splits.read_dev_and_test(data, lambda name: read(name, data))
    kept, texts = splits.with_dev(filled, texts, data, "documents")
    sha256 = TextHash(whole).hex()
    if vocabulary is None:
        key = ["summaries", sha256, bool(data.dev)]
        vocabulary = build_vocabulary(key, lambda: _texts(kept), data)

    extracts, summaries, too_long = [], [], 0
    for pair, extract in zip(kept, _extracts(kept, vocabulary, data), strict=True):
        for summary in map(vocabulary.encode, pair.target.split("\t")):
            if len(summary) > data.summary_length:
                too_long += 1
            else:
                extracts.append(extract)
                summaries.append(summary)
    if not summaries:
        raise InputError(
            f"no summary of {data.train} is within data.summary_length={data.summary_length} "
            "tokens."
        )
    dropped = {"empty": len(whole) - len(filled), "held_out": len(filled) - len(kept)}
    train = splits.counts(len(summaries), sha256, too_long=too_long, **dropped)
    train["longest_tokens"] = max(len(e) + len(s) for e, s in zip(extracts, summaries, strict=True))
    sentences = Sentences.of(extracts), Sentences.of(summaries)
    facts = splits.summarise(train, texts, data, TrainedOn(kept).sorted())
    return Dataset(_UNIT, vocabulary, sentences, texts, facts)


def _pair(record: Record) -> Pair:
    given = record["target"] if isinstance(record["target"], list) else [record["target"]]
    if not (references := [text for own in given if (text := one_line(own, "target"))]):
        raise ValueError("the field 'target' has no summary")
    return Pair(_source(record), "\t".join(references))


def _source(record: Record) -> str:
    title = "" if record.get("title") is None else one_line(record["title"], "title")
    source: Any = record["source"]
    if not isinstance(source, list):
        documents = [split_passages(text_of(source, "source"))]
    else:
        documents = source if all(isinstance(own, list) for own in source) else [source]
    tidy = [
        [text for own in document if (text := one_line(own, "source"))] for document in documents
    ]
    return json.dumps({"title": title, "documents": list(filter(None, tidy))}, ensure_ascii=False)


def _from_tfds(source: Split) -> list[Pair]:
    keys = list(source.builder.info.supervised_keys or ())
    if len(keys) != 2 or not all(isinstance(key, str) for key in keys):
        raise InputError(f"{source.dataset} does not name one document and one summary feature.")
    for key in keys:
        source.feature(key, "Text")
    source.prepare()

    def convert(record: Record) -> Pair:
        # In some sets the title is the summary, which must not then choose the extract.
        title = None if "title" in keys else record.get("title")
        return _pair({"title": title, "source": record[keys[0]], "target": record[keys[1]]})

    return list(source.examples(convert))


def _title_and_passages(pair: Pair) -> tuple[str, list[str]]:
    stored = json.loads(pair.source)
    return stored["title"], [passage for document in stored["documents"] for passage in document]


def _texts(pairs: Sequence[Pair]) -> Iterator[str]:
    for pair in pairs:
        yield from _title_and_passages(pair)[1]
        yield from pair.target.split("\t")


def _extracts(
    pairs: Sequence[Pair], vocabulary: Tokeniser, data: DataConfig
) -> Iterator[list[int]]:
    if (room := data.max_length - data.summary_length - 1) < 1:
        raise InputError(
            f"data.max_length={data.max_length} leaves no room for the input beside "
            f"data.summary_length={data.summary_length}."
        )
    for start in range(0, len(pairs), _AT_ONCE):
        texts = [
            " ".join(by_tfidf(title, passages) if data.extractor == "tfidf" else passages)
            for title, passages in map(_title_and_passages, pairs[start : start + _AT_ONCE])
        ]
        yield from ([*ids[:-1][:room], EOS] for ids in vocabulary.encode_all(texts))
