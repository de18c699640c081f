"""Running text for language models. As a Pair, the source is a document's JSON string."""

import functools
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

from locant.config.schema import DataConfig
from locant.data import splits
from locant.data.cache import cached
from locant.data.corpora.sources import family_and_split, given_file, placed_file, toy_sentences
from locant.data.corpora.tfds.split import Split
from locant.data.corpus import Pair
from locant.data.dataset import Dataset
from locant.data.formats.fields import JSON_LINES, Record, converted, json_records, text_of
from locant.data.formats.prose import read_prose
from locant.data.formats.text import extension, fault
from locant.data.hashes import TextHash, TrainedOn, read_known
from locant.data.packing import Sentences
from locant.data.text_vocabulary import build_vocabulary
from locant.data.training_text import SentenceWriter, load_sentences
from locant.data.vocabulary import Tokeniser
from locant.errors import unknown
from locant.files import file_hash, json_hash, read_json, write_json
from locant.terminal import progress_bar

_UNIT = "documents"
_WIKITEXT_SPLITS = "train", "valid", "test"
_NOT_PROSE = ".tsv", ".csv", ".parquet", ".xml", ".sgm", ".sgml", ".conllu"
_CHARACTERS_AT_ONCE = 1_000_000


class _Source(NamedTuple):
    documents: Callable[[], Iterable[str]]
    fingerprint: Callable[[], Any]  # changes whenever the documents may have


def read(name: str, data: DataConfig) -> list[Pair]:
    return list(map(_stored, _open(name).documents()))


def encode(pairs: Sequence[Pair], vocabulary: Tokeniser) -> Sentences:
    return Sentences.of(vocabulary.encode_all([json.loads(pair.source) for pair in pairs]))


def prepare(data: DataConfig, vocabulary: Tokeniser | None = None) -> Dataset[Sentences]:
    """Builds a vocabulary from the training text, unless one is given."""
    splits.require_training_data(data)
    training = _TrainingDocuments(_open(data.train), data)
    texts = splits.read_dev_and_test(data, lambda name: read(name, data))
    tokeniser = (
        build_vocabulary(training.key, training.kept, data) if vocabulary is None else vocabulary
    )
    key = [training.key, tokeniser.sha256]
    folder = cached("documents", key, lambda scratch: training.write_tokens(scratch, tokeniser))

    texts = {"dev": list(map(Pair._make, read_json(folder / "held_out.json")))} | texts
    sentences = load_sentences(folder, _UNIT)
    train = read_json(folder / "summary.json")
    train |= {"tokens": len(sentences.tokens), "longest_tokens": data.max_length}
    summary = splits.summarise(train, texts, data, read_known(folder))
    return Dataset(_UNIT, tokeniser, sentences, texts, summary)


class _TrainingDocuments:
    """Streamed anew for each use."""

    def __init__(self, source: _Source, data: DataConfig) -> None:
        self.source, self.data = source, data
        self.key = [_UNIT, source.fingerprint(), bool(data.dev)]

    @functools.cached_property
    def _held_out(self) -> Iterable[bool]:
        filled = filter(str.strip, self.source.documents())
        return splits.held_out(filled, self.data, "documents (a blank line ends one)")

    def _with_fates(self) -> Iterator[tuple[str, str | None]]:
        """Each document, and the reason not to train on it if there is one."""
        held = iter(self._held_out)
        for document in self.source.documents():
            if not document.strip():
                yield document, "empty"
            else:
                yield document, "held_out" if next(held) else None

    def kept(self) -> Iterator[str]:
        return (document for document, reason in self._with_fates() if reason is None)

    def write_tokens(self, folder: Path, vocabulary: Tokeniser) -> None:
        text_hash, held_out, dropped, done = TextHash(), [], {"empty": 0, "held_out": 0}, 0
        trained_on = TrainedOn()

        def counted() -> Iterator[str]:
            for document, reason in self._with_fates():
                text_hash.add(pair := _stored(document))
                if reason is None:
                    trained_on.add(pair)
                    yield document
                    continue
                dropped[reason] += 1
                if reason == "held_out":
                    held_out.append(pair)

        with ExitStack() as stack, progress_bar("Encoding", None) as show:
            writer = SentenceWriter(folder, _UNIT, stack)
            for block in _blocks(counted()):
                for ids in vocabulary.encode_all(block):
                    writer.add(ids)
                done += len(block)
                show(done, f"{done:,} documents")
        trained_on.write(folder)
        write_json(folder / "held_out.json", held_out)
        write_json(folder / "summary.json", splits.counts(done, text_hash.hex(), **dropped))


def _blocks(documents: Iterable[str]) -> Iterator[list[str]]:
    block, size = [], 0
    for document in documents:
        block.append(document)
        if (size := size + len(document)) >= _CHARACTERS_AT_ONCE:
            yield block
            block, size = [], 0
    if block:
        yield block


def _stored(document: str) -> Pair:
    return Pair(json.dumps(document, ensure_ascii=False), "")


def _open(name: str) -> _Source:
    family, split = family_and_split(name)
    if family == "toy":
        sentences = [sentence.source for sentence in toy_sentences(split)]
        return _Source(lambda: sentences, lambda: json_hash(sentences))
    if family == "tfds":
        source = Split(split)
        source.feature("text", "Text")
        source.prepare()
        return _Source(lambda: source.examples(_text), source.fingerprint)
    if family == "wikitext2":
        if split not in _WIKITEXT_SPLITS:
            raise unknown("split of wikitext2", split, _WIKITEXT_SPLITS)
        path = placed_file(name, [f"wikitext2/wiki.{split}.raw"])
    else:
        path = given_file(name, _UNIT, ("tfds", "toy", "wikitext2"))
    return _Source(lambda: _from_file(path), lambda: [file_hash(path), extension(path)])


def _from_file(path: Path) -> Iterator[str]:
    if (kind := extension(path)) in _NOT_PROSE:
        cause = "documents come as plain text, or as JSON Lines with the field text"
        raise fault(path, 1, f"{cause}, and not as {kind}")
    if kind in JSON_LINES:
        return converted(path, json_records(path, ["text"]), _text)
    return read_prose(path)


def _text(record: Record) -> str:
    return text_of(record["text"], "text")
