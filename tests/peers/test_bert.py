"""The imported BERT against the transformers library."""

import numpy as np
import pytest

from locant.config.schema import DataConfig
from locant.data.corpus import Pair
from locant.data.packing import evaluation_batches
from locant.inference.restore import restore_run
from locant.models.encoder_only import TextClassifier
from locant.tasks.base import positions_of
from locant.tasks.classification import task as labelled

torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
TEXTS = [
    ("He said the pie business doesn't fit the company's strategy.", "It does not fit, in Zürich."),
    ("Unbelievably, 3.5% of 🙂 were sold.",),
]


def test_masked_token_logits_and_pooled_output_of_a_packed_row(imported):
    folder, run = imported("google-bert/bert-base-cased")
    theirs = transformers.BertForPreTraining.from_pretrained(folder).eval().requires_grad_(False)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    ours = restore_run(run)
    exchanged, width = ours.vocabulary.original_ids, ours.config.model.d_model
    assert exchanged[ours.vocabulary.mask_id] == tokenizer.mask_token_id

    pairs = [Pair("\t".join(texts), "0") for texts in TEXTS]
    encoded, _ = labelled.encode(pairs, ours.vocabulary, DataConfig())
    [(row, _)] = evaluation_batches(encoded, encoded, batch_size=1, length=64)
    logits = ours.task.objective.bound(ours.params)(row.tokens, positions_of(row))[..., exchanged]
    identity = {"label_head": {"kernel": np.eye(width), "bias": np.zeros(width)}}
    classifier = TextClassifier(ours.config.model, len(exchanged), width)
    pooled = classifier.bind({"params": ours.params | identity})(row.tokens, positions_of(row))

    for segment, texts in enumerate(TEXTS, start=1):
        own, inputs = row.segment == segment, tokenizer(*texts, return_tensors="pt")
        assert exchanged[row.tokens[own]].tolist() == inputs["input_ids"][0].tolist()
        expected = theirs(**inputs).prediction_logits[0].numpy()
        print("largest difference", np.abs(logits[own] - expected).max())
        np.testing.assert_allclose(logits[own], expected, rtol=0, atol=1e-3)
        expected = theirs.bert(**inputs).pooler_output[0].numpy()
        np.testing.assert_allclose(pooled[own][0], expected, rtol=0, atol=1e-3)


def test_a_fine_tuned_model_rates_a_pair_as_theirs_does(imported):
    folder, run = imported("cross-encoder/ms-marco-MiniLM-L6-v2")
    theirs = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    tokenizer, ours = transformers.AutoTokenizer.from_pretrained(folder), restore_run(run)
    pairs = [Pair("\t".join(texts), str(i)) for i, texts in enumerate(TEXTS)]
    found = ours.task.held_out_set("test", pairs).outputs(ours.params)
    with torch.no_grad():
        expected = [theirs(**tokenizer(*texts, return_tensors="pt")).logits[0] for texts in TEXTS]
    print("largest difference", np.abs(found - np.stack(expected)).max())
    np.testing.assert_allclose(found, np.stack(expected), rtol=0, atol=1e-3)
