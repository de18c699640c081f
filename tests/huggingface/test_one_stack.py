"""GPT-2 and BERT, on small checkpoints. tests/peers has the published ones."""

import json

import jax.numpy as jnp
import numpy as np
import pytest
from safetensors.numpy import save_file

import locant
from locant.config.schema import DataConfig
from locant.data.corpus import Pair
from locant.huggingface.run import import_model
from locant.inference.restore import restore_run
from locant.tasks.classification import task as labelled
from tests.support.small_published import bert_logits, gpt2_logits, write_small


def imported(family, folder):
    tokenizer, tensors = write_small(family, folder / family)
    import_model(str(folder / family), folder / "run", {})
    return restore_run(folder / "run"), tokenizer, tensors


def logits(model, ids, **extras):
    tokens, extras = jnp.array([ids]), {name: x[None] for name, x in extras.items()}
    positions = locant.Positions(jnp.arange(len(ids))[None], jnp.ones_like(tokens), extras)
    [found] = model.task.objective.bound(model.params)(tokens, positions)
    return found[:, model.vocabulary.original_ids]


def test_gpt2s_ids_and_logits(tmp_path):
    model, tokenizer, tensors = imported("gpt2", tmp_path)
    text, end = 'the "dog"! #1 \N{SNOWMAN}', tokenizer.token_to_id("<|endoftext|>")
    ids, theirs = model.vocabulary.encode(text), tokenizer.encode(text).ids
    assert model.vocabulary.original_ids[ids].tolist() == [*theirs, end]
    assert model.vocabulary.decode(ids) == text and model.config.data.keep_blank_lines
    assert model.vocabulary.encode("<|endoftext|>") == [ids[-1]] * 2
    found = logits(model, [model.vocabulary.bos_id, *ids[:-1]])
    np.testing.assert_allclose(found, gpt2_logits(tensors, [end, *theirs]), atol=1e-4)


def test_berts_ids_and_logits_for_a_pair(tmp_path):
    model, tokenizer, tensors = imported("bert", tmp_path)
    first, second = (tokenizer.encode(text).ids for text in ("the old dog", "a king sees"))
    start, end = map(tokenizer.token_to_id, ("[CLS]", "[SEP]"))
    theirs = [start, *first, end, *second, end]
    encoded, _ = labelled.encode(
        [Pair("the old dog\ta king sees", "0")], model.vocabulary, DataConfig()
    )
    assert model.vocabulary.original_ids[encoded.tokens].tolist() == theirs
    expected = bert_logits(tensors, theirs, [0] * (len(first) + 2) + [1] * (len(second) + 1))
    np.testing.assert_allclose(logits(model, encoded.tokens, **encoded.extras), expected, atol=1e-4)


@pytest.mark.slow
def test_fine_tuning_keeps_berts_encoder_and_pooler(tmp_path, command):
    before, _, _ = imported("bert", tmp_path)
    flags = {"task": "classification", "data.train": "toy:dev", "data.dev": "toy:dev"}
    flags |= {"train.steps": 1, "train.batch_tokens": 64}
    flags = [f"--config.{key}={value}" for key, value in flags.items()]
    status, _, err = command(
        "train", "--config", tmp_path / "run", *flags, "--workdir", tmp_path / "t"
    )
    assert status == 0, err
    after = restore_run(tmp_path / "t").params
    for kept in (lambda p: p["pooler"]["kernel"], lambda p: p["embedding"], lambda p: p["types"]):
        np.testing.assert_allclose(kept(after), kept(before.params), atol=1e-5)


@pytest.mark.parametrize(
    "family, settings, without, cause",
    [
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True}, "", "inverse_layer_idx=True"),
        ("gpt2", {"activation_function": "mish"}, "", "activation mish"),
        ("gpt2", {"n_inner": 13}, "", "do not fit"),
        ("gpt2", {}, "ln_f.bias", "lacks the tensor transformer.ln_f.bias"),
        ("bert", {"position_embedding_type": "relative_key"}, "", "type=relative_key"),
        ("bert", {"architectures": ["BertForQuestionAnswering"]}, "", "ForMaskedLM or"),
        ("bert", {}, "cls.predictions.bias", "no head for masked tokens"),
    ],
)
def test_another_variant_of_the_family_is_refused(family, settings, without, cause, tmp_path):
    _, tensors = write_small(family, folder := tmp_path / family)
    save_file({k: x for k, x in tensors.items() if k != without}, folder / "model.safetensors")
    config = folder / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | settings))
    with pytest.raises(locant.LocantError, match=cause):
        import_model(str(folder), tmp_path / "run", {})
    assert not (tmp_path / "run").exists()


def test_tokenizer_files_must_agree_on_lower_casing(tmp_path):
    write_small("bert", folder := tmp_path / "bert")
    options = folder / "tokenizer_config.json"
    for text, cause in [
        ('{"do_lower_case": false}', "lowercase=True"),
        ('{"tokenize_chinese_chars": false}', "handle_chinese_chars=True"),
        ("[]", "JSON object"),
    ]:
        options.write_text(text)
        with pytest.raises(locant.LocantError, match=cause):
            import_model(str(folder), tmp_path / "run", {})
        assert not (tmp_path / "run").exists()
    options.write_text('{"do_lower_case": true}')
    import_model(str(folder), tmp_path / "run", {})
