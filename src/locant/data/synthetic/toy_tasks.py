"""Synthetic classification and summarisation, on the source sentences of the `toy` grammar."""

from collections.abc import Iterator

from locant.data.synthetic import toy

_PASSAGES, _LONGEST_WORDS, _MOST_SUMMARIES = 3, 16, 5000


def subject_numbers(split: str) -> Iterator[tuple[str, str]]:
    """Each sentence, and whether the subject of its main clause is singular or plural."""
    singulars = 0
    for sentence in toy.sentences(split):
        _, verb, _ = _main_clause(sentence)
        if not verb.endswith("s"):
            yield sentence.source, "plural"
        # The grammar makes twice as many singular subjects, so every other one is skipped.
        elif (singulars := singulars + 1) % 2:
            yield sentence.source, "singular"


def summaries(split: str) -> Iterator[tuple[str, list[str], str, str]]:
    """A title, three sentences, the sentence that the title is about, and its main clause."""
    short = [s for s in toy.sentences(split) if len(s.heads) <= _LONGEST_WORDS]
    short, classes = short[:_MOST_SUMMARIES], toy.word_classes()
    for i, sentence in enumerate(short):
        passages = [f"{short[(i + step) % len(short)].source} ." for step in range(_PASSAGES)]
        picked = passages.pop(0)
        passages.insert(i % _PASSAGES, picked)
        words = sentence.source.split()
        title = " ".join(word for word in words if classes[word] in ("noun", "verb", "adjective"))
        yield title, passages, picked, " ".join(_main_clause(sentence))


def _main_clause(sentence: toy.Sentence) -> tuple[str, str, str]:
    words, root = sentence.source.split(), sentence.heads.index(0)
    roles = zip(words, sentence.heads, sentence.relations, strict=True)
    dependents = {relation: word for word, head, relation in roles if head == root + 1}
    return dependents["nsubj"], words[root], dependents["obj"]
