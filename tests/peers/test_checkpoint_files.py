"""A checkpoint's config and tokeniser files are read as transformers reads them."""

import json
import shutil

import numpy as np
import pytest
import tokenizers

import locant
from locant.data.huggingface_tokeniser import original_ids
from locant.data.synthetic import toy
from locant.data.vocabulary import Vocabulary
from locant.huggingface import FAMILIES, run
from locant.huggingface.checkpoint import Checkpoint
from locant.huggingface.export import export_run
from locant.huggingface.tokenizer import CheckpointTokenizer
from locant.huggingface.tokenizer_files import tokenizer_files

torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")

TEXTS = [
    "<extra_id_0> cute dog <extra_id_1> the<extra_id_2>s</s>",
    "<|im_start|>user\nWho is it?<|im_end|>\n<|im_start|>assistant\n",
    "one<|endoftext|> two <|padding|>  three     four\n\n",
    "[CLS] a [MASK] here[SEP] <pad> <unk><s>the</s> dog <turn>a <new> b",
    " the  dog ",
]
CHAT = [{"role": "user", "content": "What is the capital of France?"}]


def update(path, **keys):
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | keys))


def assert_same_ids(folder):
    checkpoint = Checkpoint(str(folder))
    family = FAMILIES[checkpoint.settings["model_type"]]
    ours = family.vocabulary(CheckpointTokenizer(checkpoint, family.special_tokens))
    theirs = transformers.AutoTokenizer.from_pretrained(folder)
    for text in TEXTS:
        found = original_ids(ours)[ours.encode(text)[:-1]].tolist()
        assert found == theirs.encode(text, add_special_tokens=False), text


@pytest.mark.parametrize(
    "name",
    [
        "google-t5/t5-small",
        "google/flan-t5-small",
        "distilbert/distilgpt2",
        "EleutherAI/pythia-70m",
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        "cross-encoder/ms-marco-MiniLM-L6-v2",
    ],
)
def test_special_and_added_tokens(name, cached, tmp_path):
    assert_same_ids(cached(name))
    folder = shutil.copytree(
        cached(name), tmp_path / "copy", ignore=shutil.ignore_patterns("*.safetensors")
    )
    size = len(transformers.AutoTokenizer.from_pretrained(folder))
    update(folder / "config.json", vocab_size=size + 64)
    options = json.loads((folder / "tokenizer_config.json").read_text())
    if listed := options.get("added_tokens_decoder"):
        listed[size] = {"content": "<new>", "special": False}
        update(folder / "tokenizer_config.json", added_tokens_decoder=listed)
    else:
        update(folder / "added_tokens.json", **{"<new>": size})
    update(folder / "tokenizer_config.json", turn_token="<turn>")
    assert_same_ids(folder)


@pytest.mark.parametrize("options", [{}, {"legacy": True}, {"add_prefix_space": False}])
def test_spaces_in_a_sentencepiece_llama(options, tmp_path):
    vocabulary = Vocabulary.train((s[0] for s in toy.sentences("dev")), 400)
    tokenizer = tokenizer_files(vocabulary, "<s> $A").files["tokenizer.json"]
    tokenizers.Tokenizer.from_buffer(tokenizer).save(str(tmp_path / "tokenizer.json"))
    update(tmp_path / "config.json", model_type="llama", eos_token_id=3)
    update(tmp_path / "tokenizer_config.json", tokenizer_class="LlamaTokenizer", **options)
    assert_same_ids(tmp_path)


def test_a_chat_and_its_export(imported, tmp_path):
    folder, imported_run = imported("HuggingFaceTB/SmolLM2-135M-Instruct")
    export_run(imported_run, tmp_path)
    tokenizer, exported = map(transformers.AutoTokenizer.from_pretrained, (folder, tmp_path))
    prompt = exported.apply_chat_template(CHAT, tokenize=False, add_generation_prompt=True)
    assert prompt == tokenizer.apply_chat_template(CHAT, tokenize=False, add_generation_prompt=True)
    assert exported.special_tokens_map == tokenizer.special_tokens_map

    theirs = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    assert theirs.generation_config == transformers.GenerationConfig.from_pretrained(folder)
    inputs = tokenizer(prompt, return_tensors="pt")
    new = theirs.generate(**inputs, max_new_tokens=30)[0, inputs.input_ids.shape[1] :]
    [found] = locant.generate(imported_run, [prompt], max_tokens=30)
    assert len(new) < 30 and found == prompt + tokenizer.decode(new, skip_special_tokens=True)


SIZES = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 2, "vocab_size": 30}
SIZES |= {"num_hidden_layers": 2, "max_position_embeddings": 16, "num_key_value_heads": 2}
SIZES |= {"d_ff": 24, "d_kv": 8, "decoder_start_token_id": 0, "eos_token_id": 1, "bos_token_id": 1}
# Keys that transformers reads for any family, whether or not its config class declares them.
SHARED = [
    *({"is_causal": value} for value in (True, False, None)),
    *({key: True} for key in ("is_decoder", "add_cross_attention", "use_sliding_window")),
    *({key: 3} for key in ("sliding_window", "attention_chunk_size", "head_dim")),
    {"partial_rotary_factor": 0.5},
    {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 3},
    {"rope_scaling": {"rope_type": "linear", "factor": 2.0}},
]


def edits_of(settings):
    """A change to each key of a config.json, one at a time."""
    for key, value in settings.items():
        if isinstance(value, bool):
            yield {key: not value}
        elif isinstance(value, float) and value:
            yield {key: min(1e5 * value, 0.5)}
        elif isinstance(value, str) and ("act" in key or "proj" in key):
            yield {key: "silu" if value != "silu" else "relu"}
    yield from SHARED


def their_logits(folder, auto):
    model, ids = auto.from_pretrained(folder).eval(), torch.arange(2, 14)[None]
    targets = {"decoder_input_ids": ids} if auto is transformers.AutoModelForSeq2SeqLM else {}
    with torch.no_grad():
        return model(ids, **targets).logits.numpy()


def to_config(folder):
    checkpoint = Checkpoint(str(folder))
    return run._family(checkpoint).to_config(checkpoint)


@pytest.mark.parametrize("model_type", FAMILIES)
def test_no_key_that_changes_their_logits_is_ignored(model_type, tmp_path):
    auto = {"t5": transformers.AutoModelForSeq2SeqLM, "bert": transformers.AutoModelForMaskedLM}
    auto = auto.get(model_type, transformers.AutoModelForCausalLM)
    torch.manual_seed(0)
    model = auto.from_config(transformers.AutoConfig.for_model(model_type, **SIZES))
    for weight in model.requires_grad_(False).parameters():
        weight += 0.3 * torch.randn_like(weight)
    model.save_pretrained(tmp_path)
    settings = json.loads((tmp_path / "config.json").read_text())
    logits, ours, ignored, compared = their_logits(tmp_path, auto), to_config(tmp_path), [], 0
    for edit in edits_of(settings):
        (tmp_path / "config.json").write_text(json.dumps(settings | edit))
        try:
            if to_config(tmp_path) != ours:
                continue
        except locant.LocantError:
            continue
        compared += 1
        if not np.allclose(their_logits(tmp_path, auto), logits, atol=1e-5):
            ignored.append(edit)
    assert compared and not ignored
