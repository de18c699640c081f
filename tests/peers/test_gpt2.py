"""The imported distilgpt2 against the transformers library."""

import json
import math

import jax.numpy as jnp
import numpy as np
import pytest

import locant
from locant.config.schema import DataConfig
from locant.data import documents
from locant.inference.restore import restore_run

torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
PROMPTS = ["The house is", "Zürich's café, 1,5 km from <here> 🙂 was", "a"]


@pytest.fixture(scope="module")
def models(imported):
    folder, run = imported("distilbert/distilgpt2")
    theirs = transformers.AutoModelForCausalLM.from_pretrained(folder).eval().requires_grad_(False)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    return restore_run(run), theirs, tokenizer


def test_logits(models):
    ours, theirs, tokenizer = models
    text, vocabulary = '"Hello!" $5 #1\n' + " ".join(PROMPTS), ours.vocabulary
    ids = [tokenizer.bos_token_id, *tokenizer.encode(text)]
    tokens = jnp.array([[vocabulary.bos_id, *vocabulary.encode(text)[:-1]]])
    assert vocabulary.original_ids[tokens[0]].tolist() == ids
    positions = locant.Positions.unpacked(jnp.ones_like(tokens, bool))
    logits = ours.task.objective.bound(ours.params)(tokens, positions)[..., vocabulary.original_ids]
    expected = theirs(torch.tensor([ids])).logits.numpy()
    print("largest difference", np.abs(logits - expected).max())
    np.testing.assert_allclose(logits, expected, rtol=0, atol=1e-3)


def test_greedy_continuations(models):
    ours, theirs, tokenizer = models
    for prompt, text in zip(
        PROMPTS, locant.generate(ours.run.path, PROMPTS, max_tokens=20), strict=True
    ):
        ids = torch.tensor([tokenizer.encode(prompt)])
        found = theirs.generate(
            ids, attention_mask=torch.ones_like(ids), max_new_tokens=20, do_sample=False
        )
        assert text == tokenizer.decode(found[0], skip_special_tokens=True)


def test_perplexity_on_the_first_articles_of_wikitext(models, real_data):
    (ours, theirs, tokenizer), nats, count = models, 0.0, 0
    pairs = documents.read(str(real_data("wikitext2/wiki.test.raw")), DataConfig())[:3]
    for pair in pairs:
        end = tokenizer.eos_token_id
        ids = torch.tensor([end, *tokenizer.encode(json.loads(pair.source)), end])
        for fed, wanted in zip(ids[:-1].split(1024), ids[1:].split(1024), strict=True):
            logits = theirs(fed[None]).logits[0]
            nats += torch.nn.functional.cross_entropy(logits, wanted, reduction="sum").item()
            count += len(wanted)
    scores, _ = ours.task.held_out_set("test", pairs).evaluate(ours.params)
    print(count, "tokens; perplexity", scores["perplexity"], "against", math.exp(nats / count))
    assert scores["tokens"] == count
    assert scores["perplexity"] == pytest.approx(math.exp(nats / count), rel=1e-3)
