"""A published vocabulary says when its model will not read a text as it is written."""

import io
import json

import sentencepiece
import tokenizers

from locant.data.huggingface_tokeniser import HuggingFaceVocabulary
from locant.data.vocabulary import Vocabulary

TEXTS = ["the area is 12 m2", "a fine half is 1/2"]


def test_characters_that_are_rewritten_are_reported_once(capsys):
    model = io.BytesIO()  # SentencePiece's own defaults, which are T5's
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(TEXTS), model_writer=model, vocab_size=20, minloglevel=2
    )
    vocabulary = Vocabulary(model.getvalue())
    vocabulary.encode_all([*TEXTS, "a\N{NO-BREAK SPACE}half"])
    assert not capsys.readouterr().err
    assert vocabulary.encode("12 m²") == vocabulary.encode("12 m2")
    vocabulary.encode_all(["1 m²", "a \ufb01ne half"])
    assert capsys.readouterr().err.splitlines() == [
        "warning: the vocabulary reads '²' as '2', as in '12 m²'.",
        "warning: the vocabulary reads '\ufb01' as 'fi', as in 'a \ufb01ne half'.",
    ]
    vocabulary.encode("⁴⁵⁶⁷⁸⁹")
    assert len(capsys.readouterr().err.splitlines()) == 3


def test_our_own_vocabulary_loses_nothing(capsys):
    vocabulary = Vocabulary.train(TEXTS, 300)
    assert vocabulary.decode(vocabulary.encode("10⁶ m²")) == "10⁶ m²"
    assert not capsys.readouterr().err


def test_unknown_characters_are_reported(capsys):
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"sep[]a"]
    theirs = tokenizers.BertWordPieceTokenizer({piece: i for i, piece in enumerate(pieces)})
    vocabulary = HuggingFaceVocabulary.of(
        json.loads(theirs.to_str()), 2, 3, 4, [0], split_special_tokens=False
    )
    vocabulary.encode("A a")
    assert not capsys.readouterr().err
    vocabulary.encode_all(["a [SEP] a", "a \N{SNOWMAN} [SEP]"])
    [unknown] = capsys.readouterr().err.splitlines()
    assert "lacks '\N{SNOWMAN}'" in unknown


def test_a_byte_level_vocabulary_composes_its_text():
    theirs = tokenizers.ByteLevelBPETokenizer()
    theirs.train_from_iterator(TEXTS, 260, special_tokens=["<s>"], show_progress=False)
    vocabulary = HuggingFaceVocabulary.of(json.loads(theirs.to_str()), 0, 0, 0, [0])
    assert vocabulary.encode("cafe\u0301") == vocabulary.encode("caf\xe9")
