from importlib.metadata import entry_points

import pytest

from locant.data.parsing import open_parser
from locant.data.synthetic import toy
from locant.errors import InputError

# Stands in for a spaCy pipeline: "!" ends a sentence, and every word hangs from the one before.
PIPELINE = """
from types import SimpleNamespace as Word

class Doc(list):
    def has_annotation(self, name):
        return not any(word.text == "unparsed" for word in self)

def pipe(texts, as_tuples, batch_size):
    for text, context in texts:
        doc = Doc()
        for i, form in enumerate(text.replace("!", " !").split(" ") if text else []):
            doc.append(Word(i=i, text=form))
            doc[i].head = doc[i] if i == 0 or doc[i - 1].text == "!" else doc[i - 1]
        yield doc, context

def load(exclude):
    return Word(pipe=pipe)
"""


def parse(name, *texts):
    return list(open_parser(name).parse(texts, "input", 2))


@pytest.fixture
def pipeline(tmp_path, monkeypatch):
    (tmp_path / "xx_chain.py").write_text(PIPELINE)
    (record := tmp_path / "xx_chain-1.2.dist-info").mkdir()
    (record / "METADATA").write_text("Name: xx_chain\nVersion: 1.2\n")
    (record / "entry_points.txt").write_text("[spacy_models]\nxx_chain = xx_chain\n")
    monkeypatch.syspath_prepend(tmp_path)
    return "xx_chain"


def test_the_toy_parser_finds_the_tree_that_each_sentence_was_drawn_from():
    drawn = [sentence for split in toy.SPLITS for sentence in toy.sentences(split)]
    found = parse("toy", *(sentence.source for sentence in drawn))
    assert [tuple(tree.heads) for tree in found] == [sentence.heads for sentence in drawn]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("the yak sees the dog", "noun as word 2, and found 'yak'"),
        ("the cat sees", "article as word 4, and found the end"),
        ("the cat sees the dog dog", "end as word 6, and found 'dog'"),
    ],
)
def test_the_toy_parser_refuses_other_sentences(text, cause):
    with pytest.raises(InputError, match=f"input, line 2: the toy grammar cannot .*{cause}"):
        parse("toy", "", text)


def test_a_pipelines_sentences_make_one_tree_a_line(pipeline):
    assert open_parser(pipeline).label == "xx_chain 1.2"
    assert parse(pipeline, "go \t on! go!", "") == [
        ("go \t on! go!", ["go", "on", "!", "go", "!"], [0, 1, 2, 1, 4]),
        ("", [], []),
    ]
    with pytest.raises(InputError, match="has no dependency parser"):
        parse(pipeline, "unparsed")


def test_only_a_package_that_declares_a_pipeline_is_loaded(pipeline, tmp_path):
    (tmp_path / "other.py").write_text("raise SystemExit('it was imported')")
    for name in ("other", str(tmp_path), str(tmp_path / pipeline), "blank:en"):
        with pytest.raises(InputError, match=r"nor an installed spaCy pipeline .*xx_chain"):
            open_parser(name)


@pytest.mark.skipif(
    not entry_points(group="spacy_models", name="en_core_web_sm"),
    reason="needs spaCy and its pipeline en_core_web_sm",
)
def test_spacy():
    first, blank, two = parse("en_core_web_sm", "The  dog isn't barking.", "", "I ran. We sat.")
    assert first.words == ["The", "dog", "is", "n't", "barking", "."]
    assert (first.heads, blank.heads, two.heads) == ([2, 5, 5, 5, 0, 5], [], [2, 0, 2, 5, 2, 5])
