"""The largest sizes that locant accepts, far above real use. docs/reference/limits.md lists them.

A slip of the finger past one of these would fill the memory, or never end.
"""

from decimal import Decimal

from locant.errors import InputError

MOST_RUNS = 10_000  # in one launch of a sweep
MOST_WEIGHTS = 10**11
MOST_SCHEME_WEIGHTS = 2**32  # of one scheme in one stack
LONGEST_AXIS = 2**24  # of a scheme's weight

_WIDTH, _LAYERS, _LENGTH, _BEAM = 2**16, 2**10, 2**22, 2**12

# Each setting is under the name that messages give it.
LIMITS = {
    "model.d_model": _WIDTH,
    "model.d_k": _WIDTH,
    "model.d_v": _WIDTH,
    "model.d_lstm": _WIDTH,
    "model.d_ff": 2**20,
    "model.heads": 2**12,
    "model.encoder_layers": _LAYERS,
    "model.decoder_layers": _LAYERS,
    "model.conv_window": 2**12,
    "model.local_block": _LENGTH,
    "model.compression": _LENGTH,
    "data.max_length": _LENGTH,
    "data.eval_lengths": _LENGTH,
    "train.batch_tokens": 2**28,
    "train.accumulation": 2**16,
    "decode.beam": _BEAM,
    "decode.max_output_ratio": 2**12,
    "decode.max_output_extra": _LENGTH,
    "decode.passes": 2**16,
    "--n-best": 2**16,
    "max_tokens": _LENGTH,
    "--lengths": _LENGTH,
    "--depths": 2**7,
    "--trials": 2**10,
    "seeds": MOST_RUNS,
    # These cost time or memory that the shapes of the weights do not show.
    "fire's option hidden_layers": _LAYERS,
    "randomised's option span": _LENGTH,
    "t5's option buckets": 2**12,
}


def require_within_limit(name: str, number: float) -> None:
    if number > LIMITS.get(name, number):
        raise too_large(name, number, f"which is over its limit of {LIMITS[name]:,}")


def too_large(name: str, number: float, fault: str) -> InputError:
    # A float could not hold every whole number.
    return InputError(f"{name} is {Decimal(number):,.15g}, {fault}.")
