"""The model that each `model.architecture` names."""

from locant.config.schema import ModelConfig
from locant.layers.stack import Stack
from locant.layers.variants.conv import ConvDecoder, ConvEncoder
from locant.layers.variants.lstm import LstmDecoder, LstmEncoder
from locant.models.encoder_decoder import EncoderDecoder
from locant.models.non_autoregressive import NonAutoregressive


class Transformer(EncoderDecoder):
    """Vaswani et al. 2017. Dropout is on when it is applied with `rngs={"dropout": key}`."""

    architecture = "transformer"
    halves = Stack, Stack


class Lstm(EncoderDecoder):
    architecture = "lstm"
    halves = LstmEncoder, LstmDecoder


class Convolutional(EncoderDecoder):
    architecture = "conv"
    halves = ConvEncoder, ConvDecoder


_MODELS = {m.architecture: m for m in (Transformer, Lstm, Convolutional, NonAutoregressive)}


def build_model(config: ModelConfig, vocab_size: int) -> EncoderDecoder:
    return _MODELS[config.architecture](config, vocab_size)
