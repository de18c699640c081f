"""Imported rotary decoders against the transformers library."""

import numpy as np
import pytest

from locant.huggingface.run import import_model
from locant.inference.restore import restore_run

torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
small = pytest.importorskip("tests.support.small_transformers")

GROUPED = {"num_key_value_heads": 2}
FAMILIES = {
    "llama": GROUPED | {"attention_bias": True, "mlp_bias": True, "adds_bos": True},
    "qwen2": GROUPED | {"tie_word_embeddings": True},
    "qwen3": {"num_key_value_heads": 1, "head_dim": 12},
    "gpt_neox": {"use_parallel_residual": False, "rotary_pct": 0.5},
}
SCALED = {"factor": 4.0, "original_max_position_embeddings": small.TRAINED}
FACTORS = {"short_factor": [1, 1.1, 1.2, 1.3], "long_factor": [1, 2, 3, 5]}
SCALINGS = {
    "linear": ("gpt_neox", {"factor": 4.0, "partial_rotary_factor": 0.5}),
    "dynamic": ("qwen2", {"factor": 2.0}),
    "yarn": ("qwen3", SCALED | {"beta_fast": 2, "beta_slow": 0.1, "truncate": False}),
    "yarn, mscale": ("gpt_neox", SCALED | {"mscale": 2.0, "mscale_all_dim": 0.5}),
    "llama3": ("llama", SCALED | {"low_freq_factor": 0.2, "high_freq_factor": 2.0}),
    "longrope": ("llama", SCALED | FACTORS),
    "proportional": ("llama", {"factor": 2.0, "partial_rotary_factor": 0.5}),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_logits_and_continuations_of_a_sharded_and_padded_checkpoint(family, tmp_path):
    theirs = small.write_decoder(folder := tmp_path / "theirs", family, **FAMILIES[family])
    assert len(list(folder.glob("*.safetensors"))) > 1
    import_model(str(folder), run := tmp_path / "run", {})
    small.assert_same_logits(restore_run(run), theirs, small.IDS)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"))
    small.assert_same_continuations(run, theirs, tokenizer, ["the old dog", "a"])


@pytest.mark.parametrize("scaling", SCALINGS)
def test_logits_past_the_trained_length(scaling, tmp_path):
    family, rope = SCALINGS[scaling]
    rope = rope | {"rope_type": scaling.partition(",")[0], "rope_theta": 100.0}
    longest = small.TRAINED * (1 if scaling == "dynamic" else 4)
    settings = GROUPED | {"rope_parameters": rope, "max_position_embeddings": longest}
    theirs = small.write_decoder(tmp_path / "theirs", family, **settings)
    import_model(str(tmp_path / "theirs"), tmp_path / "run", {})
    small.assert_same_logits(restore_run(tmp_path / "run"), theirs, small.IDS)


PROMPTS = ["The house is", "Zürich's café,  1,5 km from <here> 🙂 was"]


def checked_on_text(imported, name):
    """Both models and a text's ids, once their ids and continuations have agreed."""
    folder, run = imported(name)
    theirs = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()
    # AutoTokenizer builds SmolLM2's anew, without the splitting of digits that this file has.
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
    ours, ids = restore_run(run), tokenizer.encode(text := "\n".join(PROMPTS))
    assert ours.vocabulary.original_ids[ours.vocabulary.encode(text)[:-1]].tolist() == ids
    small.assert_same_continuations(run, theirs, tokenizer, PROMPTS)
    return ours, theirs.requires_grad_(False), np.array(ids)


def test_smollm2(imported):
    small.assert_same_logits(*checked_on_text(imported, "HuggingFaceTB/SmolLM2-135M"))


def test_pythia(imported):
    """Its logits are near 1,000, and float32 itself moves them by more than 1e-3."""
    ours, theirs, ids = checked_on_text(imported, "EleutherAI/pythia-70m")
    order, tokens = ours.vocabulary.original_ids, torch.tensor(ids)[None]
    found, single = small.our_logits(ours, order[ids])[:, order], theirs(tokens).logits[0].numpy()
    double = theirs.double()(tokens).logits[0].numpy()
    our_error, their_error = (np.abs(x - double).max() for x in (found, single))
    print(f"from float64: {our_error:.1e}, and theirs {their_error:.1e}, on {double.max():.0f}")
    assert their_error > 1e-3 and our_error < 2 * their_error
