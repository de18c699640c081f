"""The synthetic `toy` corpus: dependency trees drawn from a grammar, written in two languages.

Source: English-like, subject verb object, with adjectives before the noun.
Target: invented and verb-final, with postpositions, and adjectives after the noun. Articles and
adjectives agree with their noun in gender and number, articles show case, and verbs agree with
their subject. Every source sentence has exactly one translation. The source sentences also give
small corpora for classification and summarisation.
"""

import functools
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from locant.errors import unknown


def _lexicon(entries: str) -> list[tuple[str, str]]:
    return [(entry.split(":")[0], entry.split(":")[1]) for entry in entries.split()]


# A target noun's last letter gives its gender.
_NOUNS = _lexicon(
    "dog:hundo cat:kissa bird:linto teacher:maestra farmer:bondo doctor:laka sailor:navo "
    "girl:flicka king:rego queen:drotta poet:skaldo baker:pana lion:simbo rabbit:lepa "
    "pilot:volo singer:kanta horse:hesto goat:kapra student:lerno judge:doma"
)
_ADJECTIVES = _lexicon(
    "big:grand small:pien old:vanh young:jun happy:glad quiet:still clever:klok "
    "brave:modig tired:moed tall:alt"
)
_VERBS = _lexicon(
    "see:vid follow:sekv help:aid greet:salut call:ruf like:gill meet:tref find:trov "
    "thank:dank visit:besok"
)
_PREPOSITIONS = _lexicon("near:bei with:kun behind:taka beside:apud")
_ARTICLES = _lexicon("the:d some:k every:v")
_CONJUNCTIONS = _lexicon("and:ja but:sed because:weil while:dum")
_PRONOUN = "that", "kiu"
_CASE_ENDINGS = {"nsubj": "", "obj": "n", "nmod": "m"}

_TRAINING_WORDS = (5, 16)
# For each split, the number of sentences in each range of source lengths, counted in words.
_SPLITS = {
    "test": [(200, _TRAINING_WORDS), (100, (17, 32)), (100, (33, 48))],
    "dev": [(200, _TRAINING_WORDS)],
    "train": [(20_000, _TRAINING_WORDS)],
}
SPLITS = tuple(_SPLITS)
_PASSAGES, _LONGEST_WORDS, _MOST_SUMMARIES = 3, 16, 5000

_Item = TypeVar("_Item")


class Sentence(NamedTuple):
    source: str
    target: str
    heads: tuple[int, ...]  # of each source word, counted from 1; the root's is 0
    relations: tuple[str, ...]  # Universal Dependencies labels


@dataclass(eq=False)
class _Word:
    source: str
    target: str
    relation: str
    dependents: list["_Word"] = field(default_factory=list)


# For each language, the relations that stand before their head and those after it, in order.
_SOURCE_ORDER = ["cc", "case", "det", "amod", "nsubj"], ["obj", "nmod", "acl", "conj"]
_TARGET_ORDER = ["cc", "nsubj", "obj", "nmod", "det"], ["amod", "case", "acl", "conj"]


def sentences(split: str) -> list[Sentence]:
    if split not in SPLITS:
        raise unknown("split of toy", split, SPLITS)
    return _corpus()[split]


@functools.cache
def word_classes() -> dict[str, str]:
    """The word class of each source word, in all its forms."""
    lexicons = {
        "noun": _NOUNS,
        "verb": _VERBS,
        "adjective": _ADJECTIVES,
        "preposition": _PREPOSITIONS,
        "article": _ARTICLES,
        "conjunction": _CONJUNCTIONS,
        "pronoun": [_PRONOUN],
    }
    classes = {word: name for name, lexicon in lexicons.items() for word, _ in lexicon}
    return classes | {f"{word}s": classes[word] for word, _ in _NOUNS + _VERBS}


@functools.cache
def _corpus() -> dict[str, list[Sentence]]:
    rng, seen = random.Random(2017), set()
    corpus: dict[str, list[Sentence]] = {}
    for split, bands in _SPLITS.items():
        corpus[split] = []
        for count, (shortest, longest) in bands:
            wanted = len(corpus[split]) + count
            while len(corpus[split]) < wanted:
                sentence = _linearise(_clause(rng, "root"))
                if shortest <= len(sentence.heads) <= longest and sentence.source not in seen:
                    seen.add(sentence.source)
                    corpus[split].append(sentence)
    return corpus


def _pick(rng: random.Random, items: Sequence[_Item]) -> _Item:
    # Python guarantees the same stream in later versions only for Random.random().
    return items[int(rng.random() * len(items))]


def _clause(rng: random.Random, relation: str) -> _Word:
    subject, plural = _noun_phrase(rng, "nsubj")
    verb = _verb_phrase(rng, relation, subject, plural)
    if relation == "conj":
        verb.dependents.append(_Word(*_pick(rng, _CONJUNCTIONS), "cc"))
    if rng.random() < 0.4:
        verb.dependents.append(_clause(rng, "conj"))
    return verb


def _verb_phrase(rng: random.Random, relation: str, subject: _Word, plural: bool) -> _Word:
    source, target = _pick(rng, _VERBS)
    forms = (source, target + "en") if plural else (source + "s", target + "et")
    return _Word(*forms, relation, [subject, _noun_phrase(rng, "obj")[0]])


def _noun_phrase(rng: random.Random, relation: str) -> tuple[_Word, bool]:
    source, target = _pick(rng, _NOUNS)
    article = _pick(rng, _ARTICLES)
    plural = article[0] != "every" and rng.random() < 0.5
    ending = target[-1] + ("i" if plural else "")
    noun = _Word(f"{source}s" if plural else source, target[:-1] + ending, relation)
    noun.dependents.append(_Word(article[0], article[1] + ending + _CASE_ENDINGS[relation], "det"))
    for _ in range(_pick(rng, [0, 0, 1, 1, 2])):
        adjective = _pick(rng, _ADJECTIVES)
        noun.dependents.append(_Word(adjective[0], adjective[1] + ending, "amod"))
    # At most one modifier follows a noun, so each attaches to the nearest noun before it.
    modifier = rng.random()
    if modifier < 0.2:
        noun.dependents.append(_noun_phrase(rng, "nmod")[0])
        noun.dependents[-1].dependents.append(_Word(*_pick(rng, _PREPOSITIONS), "case"))
    elif modifier < 0.35:
        noun.dependents.append(_verb_phrase(rng, "acl", _Word(*_PRONOUN, "nsubj"), plural))
    return noun, plural


def _in_order(
    word: _Word, order: tuple[list[str], list[str]], head: _Word | None = None
) -> Iterator[tuple[_Word, _Word | None]]:
    before, after = (
        [dependent for name in side for dependent in word.dependents if dependent.relation == name]
        for side in order
    )
    for dependent in before:
        yield from _in_order(dependent, order, word)
    yield word, head
    for dependent in after:
        yield from _in_order(dependent, order, word)


def _linearise(root: _Word) -> Sentence:
    words, heads = zip(*_in_order(root, _SOURCE_ORDER), strict=True)
    return Sentence(
        source=" ".join(word.source for word in words),
        target=" ".join(word.target for word, _ in _in_order(root, _TARGET_ORDER)),
        heads=tuple(0 if head is None else words.index(head) + 1 for head in heads),
        relations=tuple(word.relation for word in words),
    )


def toy_heads(words: list[str]) -> list[int]:
    """Parses a source sentence, which has only one tree, and gives each word's head.

    Raises ValueError, with the cause, for a sentence that the grammar cannot produce.
    """
    parse = _Parse(words)
    verb = parse.clause()
    while conjunction := parse.accept("conjunction"):
        earlier, verb = verb, parse.clause()
        parse.heads[conjunction], parse.heads[verb] = verb, earlier
    parse.expect("end")
    return [parse.heads.get(word, 0) for word in range(1, len(words) + 1)]


class _Parse:
    """Recursive descent. Words count from 1, and each rule returns its phrase's head."""

    def __init__(self, words: list[str]) -> None:
        self.words, self.read = words, 0
        self.classes = [*map(word_classes().get, words), "end"]
        self.heads: dict[int, int] = {}

    def accept(self, word_class: str) -> int | None:
        if self.classes[self.read] != word_class:
            return None
        self.read += 1
        return self.read

    def expect(self, word_class: str) -> int:
        if word := self.accept(word_class):
            return word
        found = repr(self.words[self.read]) if self.read < len(self.words) else "the end"
        raise ValueError(f"expected its {word_class} as word {self.read + 1}, and found {found}")

    def clause(self) -> int:
        return self.verb_phrase(subject=self.noun_phrase())

    def verb_phrase(self, subject: int) -> int:
        verb = self.expect("verb")
        self.heads[subject] = self.heads[self.noun_phrase()] = verb
        return verb

    def noun_phrase(self) -> int:
        before = [self.expect("article")]
        while adjective := self.accept("adjective"):
            before.append(adjective)
        noun = self.expect("noun")
        self.heads |= dict.fromkeys(before, noun)
        if preposition := self.accept("preposition"):
            modifier = self.noun_phrase()
            self.heads[preposition], self.heads[modifier] = modifier, noun
        elif pronoun := self.accept("pronoun"):
            verb = self.verb_phrase(subject=pronoun)
            self.heads[verb] = noun
        return noun


def subject_numbers(split: str) -> Iterator[tuple[str, str]]:
    """Each sentence, and whether the subject of its main clause is singular or plural."""
    singulars = 0
    for sentence in sentences(split):
        _, verb, _ = _main_clause(sentence)
        if not verb.endswith("s"):
            yield sentence.source, "plural"
        # The grammar makes twice as many singular subjects, so every other one is skipped.
        elif (singulars := singulars + 1) % 2:
            yield sentence.source, "singular"


def summaries(split: str) -> Iterator[tuple[str, list[str], str, str]]:
    """Yields a title, three sentences, the one that the title is about, and its main clause."""
    short = [s for s in sentences(split) if len(s.heads) <= _LONGEST_WORDS]
    short, classes = short[:_MOST_SUMMARIES], word_classes()
    for i, sentence in enumerate(short):
        passages = [f"{short[(i + step) % len(short)].source} ." for step in range(_PASSAGES)]
        picked = passages.pop(0)
        passages.insert(i % _PASSAGES, picked)
        words = sentence.source.split()
        title = " ".join(word for word in words if classes[word] in ("noun", "verb", "adjective"))
        yield title, passages, picked, " ".join(_main_clause(sentence))


def _main_clause(sentence: Sentence) -> tuple[str, str, str]:
    words, root = sentence.source.split(), sentence.heads.index(0)
    roles = zip(words, sentence.heads, sentence.relations, strict=True)
    dependents = {relation: word for word, head, relation in roles if head == root + 1}
    return dependents["nsubj"], words[root], dependents["obj"]
