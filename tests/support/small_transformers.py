"""Small random checkpoints that transformers writes, and logits on both sides."""

import jax
import numpy as np
import torch
import transformers
from tokenizers import ByteLevelBPETokenizer, processors

import locant
from locant.data.huggingface_tokeniser import original_ids
from locant.data.synthetic import toy

ROWS, TRAINED = 320, 16  # the tokeniser has 300 tokens, so the table is padded
SIZES = {"hidden_size": 32, "intermediate_size": 24, "num_attention_heads": 4}
SIZES |= {"num_hidden_layers": 2, "max_position_embeddings": TRAINED, "vocab_size": ROWS}
IDS = np.random.default_rng(0).integers(0, ROWS, 3 * TRAINED)


def write_decoder(folder, model_type, adds_bos=False, **settings):
    """Writes it in shards, and returns it. Every weight is random, biases and norms too."""
    config = transformers.AutoConfig.for_model(
        model_type, **SIZES | settings, eos_token_id=0, bos_token_id=1
    )
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)
    for weight in model.parameters():
        weight += 0.3 * torch.randn_like(weight)
    model.save_pretrained(folder, max_shard_size="50KB")
    tokenizer, texts = ByteLevelBPETokenizer(), (s[0] for s in toy.sentences("dev"))
    tokenizer.train_from_iterator(texts, 300, show_progress=False, special_tokens=["</s>", "<s>"])
    if adds_bos:
        tokenizer.post_processor = processors.TemplateProcessing("<s> $A", None, [("<s>", 1)])
    tokenizer.save(str(folder / "tokenizer.json"))
    return model


def our_logits(model, ids):
    """A RestoredRun's outputs for one text, under our ids."""
    tokens = np.array([ids])
    positions = locant.Positions.unpacked(np.ones_like(tokens, bool))
    return np.asarray(jax.jit(model.task.model.apply)({"params": model.params}, tokens, positions))[
        0
    ]


def assert_same_logits(ours, theirs, ids):
    """`ids` are theirs."""
    order = original_ids(ours.vocabulary)
    with torch.no_grad():
        expected = theirs(torch.tensor(np.array([ids]))).logits[0].numpy()
    error = np.abs(our_logits(ours, order[ids])[:, order] - expected).max()
    print(f"largest difference {error:.1e}")
    assert error < 1e-3


def assert_same_continuations(run, theirs, tokenizer, prompts, **decode):
    found = locant.generate(run, prompts, max_tokens=12, **decode)
    for prompt, text in zip(prompts, found, strict=True):
        ids = torch.tensor([tokenizer.encode(prompt)])
        written = theirs.generate(
            ids, attention_mask=torch.ones_like(ids), max_new_tokens=12, do_sample=False
        )
        assert text == tokenizer.decode(written[0], skip_special_tokens=True) != prompt
