"""The named set `diagnostic`: `NAME:SPLIT` of a registered generator."""

from locant.data.corpus import Corpus
from locant.data.formats.text import composed
from locant.data.synthetic.generators import examples


def find(split: str, *_languages: str) -> Corpus:
    name, _, part = split.partition(":")
    return Corpus.of([tuple(map(composed, example[:2])) for example in examples(name, part)])
