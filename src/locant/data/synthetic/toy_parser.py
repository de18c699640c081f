"""Finds the tree of a source sentence of the toy grammar, which allows only one."""

from locant.data.synthetic.toy import word_classes


def toy_heads(words: list[str]) -> list[int]:
    """Raises ValueError, with the cause, for a sentence that the grammar does not have."""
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
