"""Language codes, and words in the scripts that put no spaces between them."""

import re

# ISO 639-1, and the three-letter codes of FLORES, Tatoeba and libraries for the same language.
_OTHER_CODES = {
    "bo": "bod tib",
    "ca": "cat",
    "cs": "ces cze",
    "de": "deu ger",
    "el": "ell gre",
    "en": "eng",
    "es": "spa",
    "fi": "fin",
    "fr": "fra fre",
    "hu": "hun",
    "it": "ita",
    "ja": "jpn jp",
    "km": "khm",
    "ko": "kor",
    "lo": "lao",
    "my": "mya bur",
    "nl": "nld dut",
    "pl": "pol",
    "pt": "por",
    "ro": "ron rum",
    "ru": "rus",
    "sv": "swe",
    "th": "tha",
    "tr": "tur",
    "zh": "zho chi cmn yue",
}
_SHORT_CODES = {other: code for code, others in _OTHER_CODES.items() for other in others.split()}

_HAN = "\u3005\u3007\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
_KANA = "\u3041-\u30ff\uff66-\uff9f"
_ABUGIDAS = "\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff"  # Thai, Lao, Tibetan, Myanmar and Khmer
_UNSPACED = re.compile(f"[{_HAN}{_KANA}{_ABUGIDAS}]")
# About a word's worth of each script. Punctuation matches nothing, and so is no word.
_WORD = re.compile(
    rf"[{_HAN}]{{1,2}}|[{_KANA}]{{1,4}}|[{_ABUGIDAS}]{{1,5}}|[^\W{_HAN}{_KANA}{_ABUGIDAS}]+"
)


def language_code(language: str) -> str:
    """The "zh" of "zh-TW" or "zho_Hans"."""
    code = re.split("[-_]", language.lower())[0]
    return _SHORT_CODES.get(code, code)


def count_words(text: str) -> int:
    """The words between spaces. Where a script has none, they are estimated from its characters."""
    if text.isascii() or not _UNSPACED.search(text):
        return count_spaced_words(text)
    if count_spaced_words(text) == 1:  # no segmenter has split it
        return max(1, len(_WORD.findall(text)))
    return sum(map(_words_in, text.split()))


def count_spaced_words(text: str) -> int:
    return len(text.split())


def lacks_spaces(text: str) -> bool:
    """Whether splitting at spaces would miss most of the text's words."""
    return count_words(text) > 2 * count_spaced_words(text)


def _words_in(stretch: str) -> int:
    # A long word can count as two, and text that a segmenter has split should keep its count.
    estimate = len(_WORD.findall(stretch)) if _UNSPACED.search(stretch) else 1
    return estimate if estimate > 2 else 1
