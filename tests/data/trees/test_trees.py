"""From CoNLL-U to each token's place."""

import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from locant.data.formats.treebank import read_conllu, read_trees
from locant.data.trees import Tree, token_extras
from locant.data.vocabulary import Vocabulary
from locant.errors import InputError
from tests.support import naive_trees


@pytest.fixture(scope="module")
def vocabulary():
    return Vocabulary.train(["the dog barks", "the cat isn't"] * 9, 300)


def block(text, *rows):
    """Each row is "ID FORM HEAD"."""
    cells = (row.split(" ") for row in rows)
    lines = [f"{i}\t{form}\t_\t_\t_\t_\t{head}\t_\t_\t_\n" for i, form, head in cells]
    return f"# text = {text}\n{''.join(lines)}\n"


def read(tmp_path, content):
    (tmp_path / "a.conllu").write_text(content)
    return list(read_trees(tmp_path / "a.conllu"))


@st.composite
def trees(draw):
    order = draw(st.permutations(range(1, draw(st.integers(1, 9)) + 1)))
    heads = {word: draw(st.sampled_from(order[:i] or [0])) for i, word in enumerate(order)}
    return [heads[word] for word in sorted(heads)], [draw(st.integers(0, 3)) for _ in heads]


@given(trees())
def test_extras_tell_depths_and_ancestors(tree):
    heads, pieces = tree
    extras, words = token_extras(heads, pieces), naive_trees.words_of_tokens(pieces)
    assert extras["depth"].tolist() == [naive_trees.depth(heads, word) for word in words]
    for a, start, end in zip(words, extras["preorder"], extras["subtree_end"], strict=True):
        under = [a == b or a in naive_trees.ancestors(heads, b) for b in words]
        assert [start <= rank < end for rank in extras["preorder"]] == under


@pytest.mark.parametrize("heads", [[0, 0], [0, 3, 2], [0, 5]])
def test_extras_need_one_tree(heads):
    with pytest.raises(ValueError, match="do not form one tree"):
        token_extras(heads, [1] * len(heads))


@given(st.lists(st.text("the dog\t\u00a0\u2581é猫e\u0301", min_size=1).map(str.strip), min_size=1))
def test_each_word_gets_the_pieces_that_spell_it(vocabulary, words):
    words = [unicodedata.normalize("NFC", word) for word in words if word]
    tree = Tree.of(" ".join(words), words, [0] * len(words))
    ids = vocabulary.encode(tree.text)[:-1]
    for word, count in zip(words, tree.tokens_per_word(vocabulary), strict=True):
        assert vocabulary.decode(ids[:count]).strip() == word
        ids = ids[count:]
    assert not ids


def test_a_piece_across_two_words_goes_to_the_first(vocabulary):
    assert len(vocabulary.encode("the dog")) == 3
    tree = Tree.of("the dog", ["t", "he", "do", "g"], [0, 1, 1, 1])
    assert tree.tokens_per_word(vocabulary) == [1, 0, 1, 0]


def test_joined_sentences_hang_from_the_first_root():
    parts = Tree.of("a b", "ab", [2, 0]), Tree.of("", [], []), Tree.of("c d", "cd", [0, 1])
    assert Tree.join(parts) == ("a b c d", list("abcd"), [2, 0, 2, 3])


def test_multiword_tokens_and_empty_nodes(tmp_path):
    fused = block("zum Haus.", "1-2 zum _", "1 zu 2", "2 dem 3", "2.1 ist _", "3 Haus 0", "4 . 3")
    spelt = block("isn't", "1-2 isn't _", "1 is 0", "2 n't 1")
    assert read(tmp_path, fused + spelt) == [
        ("zum Haus.", ["", "zum", "Haus", "."], [2, 3, 0, 3]),
        ("isn't", ["is", "n't"], [0, 1]),
    ]


def test_the_text_and_the_words_may_differ_in_unicode_form(tmp_path):
    assert read(tmp_path, block("e\u0301", "1 é 0")) == read(tmp_path, block("é", "1 e\u0301 0"))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (["1 a 2", "2 b 3", "3 c 2"], "line 6: the heads form a cycle, 2 -> 3 -> 2"),
        (["1 a 0", "2 b 1", "3 c 3"], "line 7: the heads form a cycle, 3 -> 3"),
        (["1 a 0", "2 b 1", "3 c 0"], "line 7: a second root, after word 1"),
        (["1 a 0", "2 b _", "3 c 1"], "line 6: the head is '_', but must be a number from 0 to 3"),
        (["1 a 0", "2 b 4", "3 c 1"], "line 6: the head is '4'"),
        (["1 a 0", "2 x 1", "3 c 1"], "line 6: the word is 'x', but .* goes on with 'bc'"),
        (["1 a 0", "2 b 1"], "line 6: this is the last word, but .* goes on with 'c'"),
        (["1 a 0", "2 b 1", "3 c 1", "4 d 1"], "line 8: the word is 'd', but .* has ended"),
        (["1 a 0", "2-3 bc _", "2 b 1"], "line 6: the token 2-3 ends after the last word"),
        (["1.1 a _"], "line 5: the sentence has no words"),
    ],
)
def test_a_broken_tree_is_refused_with_its_line_and_its_text_can_still_be_read(
    tmp_path, rows, message
):
    with pytest.raises(InputError, match=rf"a\.conllu, {message}"):
        read(tmp_path, block("z", "1 z 0") + block("a b c", *rows))
    assert list(read_conllu(tmp_path / "a.conllu")) == ["z", "a b c"]


@pytest.mark.parametrize("name", ["English-PUD/en", "German-PUD/de"])
def test_every_token_of_a_real_treebank_gets_a_place(real_data, vocabulary, name):
    found = list(read_trees(real_data(f"ud/UD_{name}_pud-ud-test.conllu")))
    assert len(found) == 1000
    for tree in found:
        assert len(tree.extras(vocabulary)["depth"]) == len(vocabulary.encode(tree.text))
