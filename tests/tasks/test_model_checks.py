"""Models that cannot work are refused before any data is read."""

import pytest

import locant
from locant.config.keys import freeze
from locant.errors import InputError
from locant.tasks.build import dummy_task
from locant.tasks.model_checks import check_causal_training, check_model


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"architecture": "lstm", "positions": "rotary"}, "only with its embeddings"),
        ({"architecture": "conv", "decoder_positions": "learned(every_layer=True)"}, "only with"),
        ({"architecture": "conv", "attention_weights": "relu"}, "has no such part"),
        ({"location_aware": True}, "needs model.architecture=lstm"),
        ({"architecture": "non_autoregressive", "copy_source": True}, "has no such part"),
        ({"architecture": "non_autoregressive", "positions": "none"}, "look alike"),
        ({"architecture": "non_autoregressive", "positions": "shaw+tree_absolute"}, "no tree"),
        ({"attention_weights": "relu", "copy_source": True}, "sum to 1"),
        ({"attention_weights": "relu", "positions": "quadratic(content=False)"}, "would be 0"),
        ({"encoder_view": "parallel", "decoder_layers": 2}, "there are 2 and 6"),
    ],
)
def test_what_cannot_work_is_refused_with_its_reason(settings, cause):
    with pytest.raises(InputError, match=cause):
        check_model(freeze({"model": settings}))


def test_the_public_transformer_is_never_silently_another_model():
    with pytest.raises(InputError, match="lstm"):
        locant.Transformer(locant.ModelConfig(architecture="lstm"), 10).length_limits()


@pytest.mark.parametrize("key", ["positions", "decoder_positions", "encoder_positions"])
@pytest.mark.parametrize("scaling", ["dynamic", "longrope, long_factors=[1, 2]"])
def test_a_decoder_trains_with_length_dependent_rope_only_where_it_is_causal(key, scaling):
    def check(trained_length):
        scheme = f"rotary(scaling={scaling}, factor=2, trained_length={trained_length})"
        model = {key: scheme, "d_model": 8, "heads": 2}
        check_causal_training(dummy_task(freeze({"model": model, "data.max_length": 128}), 16))

    check(56)  # the longest random sentence
    if key == "encoder_positions":
        check(55)
    else:
        with pytest.raises(InputError, match="causal only up to 55"):
            check(55)


def test_train_refuses_dynamic_ntk_past_its_trained_length(micro, command, tmp_path):
    scheme = "--config.model.positions=rotary(scaling=dynamic, factor=2, trained_length=2)"
    status, _, errors = command("train", "--config", micro, scheme, "--workdir", tmp_path / "run")
    assert status == 2 and "causal only up to 2" in errors
    assert not (tmp_path / "run/config.json").exists()
