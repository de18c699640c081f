import json
import unicodedata

import pytest
import tokenizers

from locant.data.huggingface_tokeniser import open_vocabulary
from locant.data.vocabulary import EOS, SPECIAL_TOKENS, UNKNOWN, SymbolVocabulary
from locant.errors import InputError
from locant.huggingface.tokenizer_files import tokenizer_files
from locant.tasks.build import task_class
from tests.tasks.support import TASKS, config_of

TEXTS = ["12345+67890", "the café\nthe end"]


def trained(kind, size=100):
    return open_vocabulary(SymbolVocabulary.train(TEXTS, size, kind).model)


@pytest.mark.parametrize(
    "kind, pieces", [("character", list("the café\nthe end")), ("word", ["the", "café", "\n"])]
)
def test_a_symbol_is_a_token(kind, pieces):
    vocabulary = trained(kind)
    ids = vocabulary.encode(unicodedata.normalize("NFD", TEXTS[1]))
    assert vocabulary.pieces(ids)[: len(pieces)] == pieces and ids[-1] == EOS
    assert vocabulary.decode(ids) == TEXTS[1]
    assert vocabulary.token_starts(TEXTS[1])[:3] == (
        [0, 1, 2] if kind == "character" else [0, 4, 8]
    )
    assert not set(ids[:-1]) & {*vocabulary.special_ids, vocabulary.mask_id}


def test_the_rarest_words_are_unknown_with_one_warning(capsys):
    vocabulary = trained("word", len(SPECIAL_TOKENS) + 1)
    assert vocabulary.encode_all(["the end", "café"]) == [[5, UNKNOWN, EOS], [UNKNOWN, EOS]]
    assert capsys.readouterr().err.count("lacks the word") == 1
    with pytest.raises(InputError, match="no room"):
        trained("word", len(SPECIAL_TOKENS))


def test_text_cannot_spell_eos():
    assert SymbolVocabulary.train(["a </s>"], 100, "word").encode("</s>") == [
        len(SPECIAL_TOKENS),
        EOS,
    ]


def test_a_corpus_s_own_unk_stands_for_unseen_words():
    vocabulary = open_vocabulary(SymbolVocabulary.train(["a <unk> b"], 100, "word").model)
    assert vocabulary.encode("a yak") == vocabulary.encode("a <unk>") == [5, UNKNOWN, EOS]
    assert vocabulary.decode([5, UNKNOWN]) == "a <unk>" and UNKNOWN not in vocabulary.special_ids
    assert vocabulary.is_closed and not SymbolVocabulary.train(["a <unk> b"], 6, "word").is_closed


def test_a_stored_vocabulary_with_two_unknowns_keeps_its_ids():
    assert open_vocabulary(b'["word", "<unk>", "a"]').encode("a <unk> yak") == [6, 5, UNKNOWN, EOS]


@pytest.mark.parametrize("kind", ["character", "word"])
def test_the_exported_tokeniser_gives_the_same_ids(kind):
    vocabulary = trained(kind)
    files, _ = tokenizer_files(vocabulary, "$A </s>")
    theirs = tokenizers.Tokenizer.from_str(files["tokenizer.json"].decode())
    for text in [*TEXTS, "the  strange\tend"]:
        assert theirs.encode(text).ids == vocabulary.encode(text)
    assert theirs.decode(vocabulary.encode("the end")) == "the end"


@pytest.mark.parametrize("kind", ["character", "word"])
@pytest.mark.parametrize("task", sorted(TASKS.keys() - {"images"}))
def test_every_text_task_takes_them(task, kind):
    config = config_of(task, data__vocabulary=kind, data__max_length=256, train__batch_tokens=256)
    if task == "summarisation":
        config = config_of(task, data__vocabulary=kind, data__summary_length=30)
    vocabulary = task_class(config).prepare(config, None).vocabulary
    assert json.loads(vocabulary.model)[0] == kind
    assert UNKNOWN not in (ids := vocabulary.encode("the dog"))
    assert len(ids) == (8 if kind == "character" else 3)
