"""Models that cannot work are refused before any data is read."""

import pytest

import locant
from locant.config.keys import freeze
from locant.errors import InputError
from locant.tasks.model_checks import check_model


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
