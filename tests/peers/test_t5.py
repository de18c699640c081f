"""The imported T5-small beside the transformers library."""

import jax
import numpy as np
import pytest

from locant.data.formats.text import lines
from locant.data.huggingface_tokeniser import original_ids
from locant.inference.restore import restore_run
from locant.inference.translation import translations
from tests.support.models import logits_of, pack_batch

torch = pytest.importorskip("torch", reason="needs the extra `peers`")
transformers = pytest.importorskip("transformers", reason="needs the extra `peers`")

NAME, PREFIX = "google-t5/t5-small", "translate English to German: "


@pytest.fixture(scope="module")
def models(imported):
    folder, run = imported(NAME)
    peer = transformers.T5ForConditionalGeneration.from_pretrained(folder).eval()
    return restore_run(run, beam=1), peer, transformers.AutoTokenizer.from_pretrained(folder)


@pytest.fixture
def news(real_data):
    return [list(lines(real_data(f"wmt/newstest2014.{side}"))) for side in ("en", "de")]


def test_ids_equal_the_tokenizers(models, news):
    ours, _, tokenizer = models
    order, encode = original_ids(ours.vocabulary), ours.vocabulary.encode
    for text in news[0] + news[1]:
        assert order[encode(text)].tolist() == tokenizer.encode(text), text


def test_logits_equal_the_librarys(models, news):
    ours, peer, _ = models
    encode, order = ours.vocabulary.encode, original_ids(ours.vocabulary)
    # The last is longer than 128 tokens, where the buckets end.
    texts = [*list(zip(*news, strict=True))[:2], [" ".join(s[:7]) for s in news]]
    pairs = [(encode(source, PREFIX), encode(target)) for source, target in texts]
    length = max(len(ids) for pair in pairs for ids in pair)
    batch = pack_batch([pairs[:2], pairs[2:]], length)
    found = jax.device_get(logits_of(ours.task.model, ours.params, batch))
    with torch.no_grad():
        tensors = [[torch.tensor(order[ids])[None] for ids in pair] for pair in pairs]
        expected = np.concatenate([peer(x, labels=y).logits[0] for x, y in tensors])
    error = np.abs(found[batch.target.segment > 0] - expected[:, order]).max()
    print(f"largest difference {error:.1e}")
    assert min(map(len, pairs[2])) > 128 and error < 1e-3


def test_greedy_output_equals_the_librarys(models, news):
    ours, peer, tokenizer = models
    texts, expected = sorted(news[0][:200], key=len), []
    for first in range(0, 200, 25):
        batch = [PREFIX + text for text in texts[first : first + 25]]
        inputs = tokenizer(batch, padding=True, return_tensors="pt")
        ids = peer.generate(**inputs, max_new_tokens=256, num_beams=1, do_sample=False)
        expected += tokenizer.batch_decode(ids, skip_special_tokens=True)
    [found] = translations(ours, texts, "newstest2014")
    same = sum(a.text == b.strip() for a, b in zip(found, expected, strict=True))
    print(f"{same} of 200 are the same")
    assert same >= 198


def test_flan_t5s_logits_and_greedy_output(imported):
    folder, run = imported("google/flan-t5-small")
    peer = transformers.T5ForConditionalGeneration.from_pretrained(folder).requires_grad_(False)
    ours, tokenizer = restore_run(run, beam=1), transformers.AutoTokenizer.from_pretrained(folder)
    texts, order = (
        ["The house is small.", "We walked home in the rain."],
        original_ids(ours.vocabulary),
    )
    pair = ours.vocabulary.encode(texts[0], PREFIX), ours.vocabulary.encode("Das Haus ist klein.")
    source, target = (torch.tensor(order[ids])[None] for ids in pair)
    found = logits_of(ours.task.model, ours.params, pack_batch([[pair]], 16))[0, : len(pair[1])]
    error = np.abs(found - peer(source, labels=target).logits[0].numpy()[:, order]).max()
    print(f"largest difference {error:.1e}")
    assert error < 1e-3

    inputs = tokenizer([PREFIX + text for text in texts], padding=True, return_tensors="pt")
    ids = peer.generate(**inputs, max_new_tokens=40, num_beams=1, do_sample=False)
    [found] = translations(ours, texts, "the input")
    assert [x.text for x in found] == tokenizer.batch_decode(ids, skip_special_tokens=True)
