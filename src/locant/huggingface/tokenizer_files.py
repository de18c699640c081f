"""A run's vocabulary as the files from which transformers loads a tokeniser."""

import json
from typing import Any, NamedTuple

import tokenizers
from sentencepiece import sentencepiece_model_pb2
from tokenizers import decoders, models, normalizers, pre_tokenizers, processors

from locant.data.huggingface_tokeniser import PublishedVocabulary, published_ids
from locant.data.vocabulary import (
    BOS,
    EOS,
    MARKS,
    PAD,
    PATTERNS,
    UNKNOWN,
    SymbolVocabulary,
    Vocabulary,
)
from locant.errors import InputError
from locant.huggingface import t5
from locant.huggingface.weight_map import Order

_SPACE_MARK = "\u2581"


class TokenizerFiles(NamedTuple):
    files: dict[str, bytes]
    order: Order  # their id for each of ours


def tokenizer_files(vocabulary: Any, template: str) -> TokenizerFiles:
    """A published vocabulary goes back as it came. Ours gets the marks that `template` shows."""
    order = published_ids(vocabulary)
    if isinstance(vocabulary, PublishedVocabulary):
        text = json.dumps(json.loads(vocabulary.model)["tokenizer"])
        tokenizer, marks = tokenizers.Tokenizer.from_str(text), {}
    elif vocabulary.spells_all or isinstance(vocabulary, SymbolVocabulary):
        tokenizer = _subwords(vocabulary) if vocabulary.spells_all else _symbols(vocabulary)
        tokenizer.add_special_tokens(vocabulary.pieces(vocabulary.marks))
        tokenizer.post_processor = processors.TemplateProcessing(
            template, f"{template} $B:1 </s>:1", [("<s>", BOS), ("</s>", EOS)]
        )
        marks = {"pad": PAD, "unk": UNKNOWN}
    else:
        options = json.dumps({"tokenizer_class": "T5Tokenizer"}).encode()
        files = {"spiece.model": t5.their_pieces(vocabulary), "tokenizer_config.json": options}
        return TokenizerFiles(files, order)

    marks |= {"bos": vocabulary.start, "eos": EOS}
    inputs = ["input_ids", "attention_mask"]
    if template == "<s> $A </s>":  # an encoder, which also reads pairs and masks
        [marks["pad"], *_] = set(vocabulary.marks) - {vocabulary.start, vocabulary.mask, EOS}
        marks["mask"], inputs = vocabulary.mask, [*inputs, "token_type_ids"]
    config: dict[str, Any] = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_input_names": inputs,
        **{f"{role}_token": tokenizer.id_to_token(order[i]) for role, i in marks.items()},
    }
    texts = {"tokenizer.json": tokenizer.to_str(), "tokenizer_config.json": json.dumps(config)}
    return TokenizerFiles({name: text.encode() for name, text in texts.items()}, order)


def _subwords(vocabulary: Vocabulary) -> tokenizers.Tokenizer:
    """SentencePiece's BPE joins the neighbours that make its earliest piece, as do the merges."""
    proto = sentencepiece_model_pb2.ModelProto.FromString(vocabulary.model)  # type: ignore[attr-defined]
    ids = {x.piece: i for i, x in enumerate(proto.pieces)}
    text = {x.piece: None for x in proto.pieces if x.type == x.NORMAL}
    cuts = ((piece[:i], piece[i:]) for piece in text for i in range(1, len(piece)))
    merges = [(left, right) for left, right in cuts if left in text and right in text]
    tokenizer = tokenizers.Tokenizer(models.BPE(ids, merges, byte_fallback=True))
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.NFC(), normalizers.Prepend(_SPACE_MARK), normalizers.Replace(" ", _SPACE_MARK)]
    )
    spaces, first_space = decoders.Replace(_SPACE_MARK, " "), decoders.Strip(" ", left=1)
    tokenizer.decoder = decoders.Sequence(
        [spaces, decoders.ByteFallback(), decoders.Fuse(), first_space]
    )
    return tokenizer


def _symbols(vocabulary: SymbolVocabulary) -> tokenizers.Tokenizer:
    for mark in sorted(set(MARKS) & set(vocabulary.symbols)):
        raise InputError(
            f"the vocabulary has the word {mark}, which transformers would take for the mark of "
            "that name, so it cannot be exported."
        )
    ids = {piece: i for i, piece in enumerate([*MARKS, *vocabulary.symbols])}
    tokenizer = tokenizers.Tokenizer(models.WordLevel(ids, MARKS[UNKNOWN]))
    tokenizer.normalizer = normalizers.NFC()
    symbol = tokenizers.Regex(PATTERNS[vocabulary.kind])
    tokenizer.pre_tokenizer = pre_tokenizers.Split(symbol, "removed", invert=True)
    if vocabulary.kind == "character":  # with no decoder, spaces join the tokens
        tokenizer.decoder = decoders.Fuse()
    return tokenizer
