"""The `data` keys."""

import unicodedata
from dataclasses import dataclass
from typing import Annotated, Literal

from locant.config.schema.declaration import Clash, Count, Length, Natural, key
from locant.config.values import Bound
from locant.errors import InputError

GlueName = Literal[
    "cola", "sst2", "mrpc", "stsb", "qqp", "mnli", "mnli_mismatched", "qnli", "rte", "wnli"
]


@dataclass(frozen=True)
class DataConfig:
    train: str = key("", "The training corpus")
    dev: str = key("", "If empty, held out from the training corpus")
    test: str = key("", "Optional. Scored once, at the end", scoring=True)
    source_lang: str = key("en", "Picks the source's file ending or column")
    target_lang: str = key("de", "The same for the target")
    columns: str = key(
        "",
        "A table's source and target columns, by number from 1 or by name, such as `3,2`. "
        "A file without them is read as usual",
        clash=Clash(
            lambda c: c.task not in ("translation", "completion"),
            "is only for the tasks translation and completion",
        ),
        resume="may_change",  # the examples' hashes still have to agree
    )
    unquote: bool = key(
        False,
        "Reads a TSV cell with doubled quotes as pandas and Excel mean it. On by default",
        resume="may_change",  # the examples' hashes still have to agree
        derived=True,
    )
    vocab_size: Count = key(
        8000, "The most pieces in the joint vocabulary", idle_without="text", bound_to_weights=True
    )
    split_punctuation: bool = key(
        True,
        "No piece mixes letters with punctuation, digits or another script. "
        "`False` allows `I_JUMP` as one",
        idle_without="text",
        idle_if=lambda c: c.data.vocabulary != "subword",
        bound_to_weights=True,
    )
    max_length: Length = key(
        128,
        "Tokens in a packed row, EOS included. Longer training pairs are dropped",
        idle_without="text",
    )
    max_words: Natural = key(
        0, "Drops training pairs with more words on a side. 0 is no cap", needs="sentence_pairs"
    )
    concatenate: Annotated[int, Bound("0, or at least 2", lambda n: n == 0 or n >= 2)] = key(
        0,
        "Adds the split `concatenated`: test pairs joined 2, 3, ... up to so many at a time",
        needs="sentence_pairs",
        scoring=True,
    )
    parser: str = key(
        "",
        "Gives raw text its trees, if the scheme needs them: an installed spaCy pipeline, or `toy`",
        needs="sentence_pairs",
    )
    max_ratio: Annotated[float, Bound("0, or at least 1", lambda x: x == 0 or x >= 1)] = key(
        0.0,
        "Drops training pairs with over so many times as many words on one side. 0 is no limit",
        needs="sentence_pairs",
    )
    drop_duplicates: bool = key(
        False, "Keeps only the first of equal training pairs", needs="sentence_pairs"
    )
    source_prefix: str = key(
        "", "Text put before every source, such as T5's task", needs="sentence_pairs"
    )
    remove_bpe: bool = key(
        False,
        "Joins subwords (`@@ `, `▁`, `##`) in outputs and references before they are scored",
        clash=Clash(
            lambda c: c.task not in ("translation", "summarisation"),
            "applies to BLEU and ROUGE, so it needs task=translation or summarisation",
        ),
        resume="may_change",
    )
    eval_lengths: str = key(
        "", "More windows to score at, such as `256,512`", needs="windows", scoring=True
    )
    extractor: Literal["tfidf", "lead"] = key("tfidf", "Orders the passages", needs="extracts")
    summary_length: Natural = key(
        48,
        "The most tokens in a summary. The default is 0, which makes room for 99% of the training "
        "summaries, within half of `data.max_length`, and for at least 48 tokens",
        needs="extracts",
        derived=True,
    )
    glue: Literal["", GlueName] = key("", "A GLUE task", needs="labelled_text")
    regression: bool = key(False, "The labels are numbers", needs="labelled_text")
    no_label: str = key(
        "-1",
        "Examples with this label are left out. If empty, every label is a class. The default for "
        "classification is `auto`, which leaves out none, and refuses a -1 that may mean no label",
        needs="labelled_text",
        resume="may_change",  # the examples' hashes still have to agree
        derived=True,
    )
    truncate: bool = key(
        True,
        "Truncates dev and test to `data.max_length`. By default, classification does so only if "
        "it truncated training examples too",
        needs="labelled_text",
        derived=True,
    )
    eval_stride: Natural = key(
        0,
        "Tokens by which the windows of the final scores advance. 0 is no overlap",
        needs="windows",
        scoring=True,
    )
    eval_tokens: Natural = key(
        0,
        "The final scores read so many tokens of each document. 0 is all",
        needs="windows",
        scoring=True,
    )
    keep_blank_lines: bool = key(
        False,
        "Reads WikiText as papers do, with its blank lines and spaces. It is on by default in the "
        "tasks that read documents",
        needs="documents",
        derived=True,
    )
    separator: str = key(
        "", "Text between an extract and its summary. If empty, the start mark", needs="extracts"
    )
    with_title: bool = key(False, "The extract opens with the title, on a line", needs="extracts")
    vocabulary: Literal["subword", "character", "word"] = key(
        "subword", "What a token is", idle_without="text", bound_to_weights=True
    )
    verbatim: bool = key(
        False,
        "Keeps the spaces and line breaks of prompts and answers. On by default in completion",
        needs="prompts",
        derived=True,
    )
    answer_mark: bool = key(
        True, "The start mark also stands between a prompt and its answer", needs="prompts"
    )

    def __post_init__(self) -> None:
        for name in ("source_prefix", "separator", "no_label"):  # the corpus is composed too
            object.__setattr__(self, name, unicodedata.normalize("NFC", getattr(self, name)))
        if self.columns and not _are_two_columns(self.columns):
            raise InputError(
                "data.columns must be two different numbers from 1, such as 3,2, or two different "
                f"names, such as input,output, not {self.columns!r}."
            )
        if not all(word.isdecimal() and int(word) for word in self._length_words()):
            raise InputError(
                f"data.eval_lengths must be lengths such as 256,512, not {self.eval_lengths!r}."
            )

    def _length_words(self) -> list[str]:
        return self.eval_lengths.replace(",", " ").split()

    @property
    def window_lengths(self) -> list[int]:
        """The training length, and then the others from short to long."""
        return [self.max_length, *sorted(set(map(int, self._length_words())) - {self.max_length})]

    @property
    def is_regression(self) -> bool:
        return self.regression or self.glue == "stsb"


def _are_two_columns(columns: str) -> bool:
    parts = [part.strip().lower() for part in columns.split(",")]
    numbers = [int(part) for part in parts if part.isdecimal()]
    return len(parts) == len(set(numbers or parts)) == 2 and all(numbers or parts)
