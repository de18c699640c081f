"""BLEU as papers before sacreBLEU measured it: multi-bleu.perl, on text that they had tokenised."""

import re
from collections.abc import Callable

from sacrebleu.metrics import BLEU

from locant.data.languages import language_code
from locant.errors import InputError


def paper_bleu(name: str, language: str) -> BLEU:
    """A scorer for that metric. `tokenised_bleu` splits at spaces alone, for tokenised text."""
    scorer = BLEU(tokenize="none", smooth_method="none", force=True)
    if name == "compound_split_bleu":
        scorer.tokenizer = _compound_splitter(language)
        scorer.tokenizer_signature = "moses+compound-split"
    return scorer


def _compound_splitter(language: str) -> Callable[[str], str]:
    """The steps of tensor2tensor's get_ende_bleu.sh, for outputs and references alike."""
    from sacremoses import MosesPunctNormalizer, MosesTokenizer  # it takes half a second

    if not language:
        raise InputError("Moses tokenises each language by its own rules. Pass --target-lang.")
    code = language_code(language)
    normaliser, moses = MosesPunctNormalizer(code), MosesTokenizer(code)

    def split(line: str) -> str:
        tokens = moses.tokenize(normaliser.replace_unicode_punct(line), return_str=True)
        return re.sub(r"(\S)-(\S)", r"\1 ##AT##-##AT## \2", tokens)

    return split
