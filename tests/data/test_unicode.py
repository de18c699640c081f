"""Composed and decomposed text give every task the same examples, hashes and token ids."""

import json
import unicodedata

import jax
import numpy as np
import pytest

from locant.config.load import resolve
from locant.tasks.build import task_class

WORDS = ["Café", "Fähre", "한글", "がっこう", "Việt", "año"]
TEXTS = [f"{first} {second} schön." for first in WORDS for second in WORDS]


def prepared(folder, task, vocabulary, form):
    records = [
        {
            "text": text,
            "label": WORDS[i % 2],
            "title": WORDS[0],
            "source": text,
            "target": text[::2],
        }
        for i, text in enumerate(TEXTS)
    ]
    lines = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)
    (path := folder / f"{form}.jsonl").write_text(unicodedata.normalize(form, lines))
    settings = {"task": task, "data.train": str(path), "data.dev": "", "data.test": str(path)}
    config = resolve("tiny", settings, {"data.vocabulary": vocabulary})
    return task_class(config).prepare(config, None)


@pytest.mark.parametrize("vocabulary", ["subword", "character"])
@pytest.mark.parametrize(
    "task",
    ["translation", "completion", "language_model", "masked_lm", "classification", "summarisation"],
)
def test_the_unicode_form_changes_nothing(tmp_path, task, vocabulary):
    first, second = (prepared(tmp_path, task, vocabulary, form) for form in ("NFC", "NFD"))
    assert (first.texts, first.summary) == (second.texts, second.summary)
    assert first.vocabulary.sha256 == second.vocabulary.sha256
    jax.tree.map(np.testing.assert_array_equal, first.train, second.train)
