"""A source sentence's dependency tree, and the features that locate each token in it."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Int

from locant.data.formats.text import composed
from locant.data.vocabulary import Vocabulary

Extras = dict[str, Int[np.ndarray, " tokens"]]

# The tree features of each token. Word a is word b or its ancestor
# if and only if preorder[a] <= preorder[b] < subtree_end[a].
EXTRAS = ("depth", "preorder", "subtree_end")


class Tree(NamedTuple):
    """A sentence and its tree. Joined, the words give the text without its spaces.

    A word is empty if another word of its multiword token has all of that token's letters.
    """

    text: str
    words: Sequence[str]
    heads: Sequence[int]  # counted from 1; the root's is 0

    @classmethod
    def of(cls, text: str, words: Sequence[str], heads: Sequence[int]) -> Self:
        """Builds a tree. If the text has several sentences, later roots attach to the first."""
        heads = list(heads)
        roots = [word for word, head in enumerate(heads) if head == 0]
        for later in roots[1:]:
            heads[later] = roots[0] + 1
        return cls(composed(text), list(map(letters, words)), heads)

    @classmethod
    def join(cls, trees: Sequence[Self]) -> Self:
        words: list[str] = []
        heads: list[int] = []
        for tree in trees:
            heads += [head and head + len(words) for head in tree.heads]
            words += tree.words
        return cls.of(" ".join(tree.text for tree in trees if tree.text), words, heads)

    def extras(self, vocabulary: Vocabulary) -> Extras:
        """The tree features of each token in `vocabulary.encode(self.text)`."""
        return token_extras(self.heads, self.tokens_per_word(vocabulary))

    def tokens_per_word(self, vocabulary: Vocabulary) -> list[int]:
        """A token belongs to the word in which it starts, and a space to the word after it."""
        if "".join(self.words) != letters(self.text):
            raise ValueError(f"the words {self.words} do not add up to {self.text!r}")
        is_letter = np.array([not character.isspace() for character in self.text], int)
        word_ends = np.cumsum([len(word) for word in self.words])
        word_at = np.searchsorted(word_ends, is_letter.cumsum() - is_letter, side="right")
        word_indices = word_at[vocabulary.token_starts(self.text)]
        return np.bincount(word_indices, minlength=len(self.words)).tolist()


def token_extras(heads: Sequence[int], tokens_per_word: Sequence[int]) -> Extras:
    """Gives each token its word's features. EOS is deeper than any word, and in no subtree."""
    order = preorder(heads)
    if len(order) != len(heads) or list(heads).count(0) > 1:
        raise ValueError(f"the heads {list(heads)} do not form one tree")
    # Index 0 is the artificial parent of the root.
    depth, rank, size = np.zeros((3, len(heads) + 1), np.int32)
    depth[0] = -1
    for index, word in enumerate(order):
        depth[word], rank[word] = depth[heads[word - 1]] + 1, index
    for word in reversed(order):
        size[word] += 1
        size[heads[word - 1]] += size[word]
    of_words = depth, rank, rank + size
    of_eos = depth.max() + 1, len(heads), len(heads) + 1
    return {
        name: np.append(np.repeat(values[1:], tokens_per_word), eos).astype(np.int32)
        for name, values, eos in zip(EXTRAS, of_words, of_eos, strict=True)
    }


def preorder(heads: Sequence[int]) -> list[int]:
    """The words in preorder. A word that is in a cycle, or below one, is left out."""
    dependents: dict[int, list[int]] = {}
    for word, head in enumerate(heads, start=1):
        dependents.setdefault(head, []).append(word)
    order, waiting = [], [0]
    while waiting:
        order.append(waiting.pop())
        waiting += reversed(dependents.get(order[-1], []))
    return order[1:]


def letters(text: str) -> str:
    """The composed text without its spaces."""
    return "".join(composed(text).split())
