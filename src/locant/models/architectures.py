"""The model that each `model.architecture` names."""

from locant.config.schema import ModelConfig
from locant.layers.variants.conv import ConvDecoder, ConvEncoder
from locant.layers.variants.lstm import LstmDecoder, LstmEncoder
from locant.models.non_autoregressive import NonAutoregressive
from locant.models.sequence_to_sequence import SequenceToSequence


class Transformer(SequenceToSequence):
    """Vaswani et al. 2017. Dropout is on when it is applied with `rngs={"dropout": key}`."""

    architecture = "transformer"


class Lstm(SequenceToSequence):
    architecture = "lstm"
    stack_classes = LstmEncoder, LstmDecoder


class Convolutional(SequenceToSequence):
    architecture = "conv"
    stack_classes = ConvEncoder, ConvDecoder


_MODELS = {m.architecture: m for m in (Transformer, Lstm, Convolutional, NonAutoregressive)}


def build_model(config: ModelConfig, vocab_size: int) -> SequenceToSequence:
    return _MODELS[config.architecture](config, vocab_size)
