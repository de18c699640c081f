"""ROUGE rewards a summary's style too, so a summariser must beat itself on the wrong documents."""

import pytest
from rouge_score.rouge_scorer import RougeScorer

import locant
from locant.config.keys import freeze

DATA = {"train": "toy:train", "dev": "toy:dev", "vocab_size": 500}
MODEL = {"decoder_layers": 2, "d_model": 48, "d_ff": 96, "heads": 3, "dropout": 0.0}
TRAIN = {"steps": 400, "batch_tokens": 512, "learning_rate": 8e-3, "warmup_steps": 40}
SHORT = {"data.max_length": 32, "data.summary_length": 12, "decode.beam": 1}
SPARSE = {"model.attention_layers": "LM", "model.local_block": 8, "train.input_loss": 0.0}


def rouge_l(summaries, references):
    scorer = RougeScorer(["rougeL"])
    pairs = zip(references, summaries, strict=True)
    return 100 * sum(scorer.score(*pair)["rougeL"].fmeasure for pair in pairs) / len(references)


@pytest.mark.slow
def test_a_summariser_learns_to_read_its_document(tmp_path):
    base = {"task": "summarisation", "data": DATA, "model": MODEL, "train": TRAIN}
    locant.train(freeze(base, SHORT, SPARSE), tmp_path)
    summaries, references = (
        (tmp_path / f"predictions/dev.{side}.txt").read_text().splitlines()
        for side in ("hypothesis", "reference")
    )
    assert rouge_l(summaries, references) > rouge_l(summaries[1:] + summaries[:1], references) + 30
