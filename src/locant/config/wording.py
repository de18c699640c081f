"""Settings in words, for the terminal and the report alike."""

from locant.config.schema import DecodeConfig, ModelConfig
from locant.nouns import count_of


def search_in_words(model: ModelConfig, decode: DecodeConfig) -> str:
    if model.architecture == "non_autoregressive":
        passes = "one pass" if decode.passes == 1 else f"{decode.passes} passes of Mask-Predict"
        return f"{passes} at {count_of(decode.beam, 'lengths')}"
    if decode.sample:
        options = [f"temperature {decode.temperature:g}", f"seed {decode.seed}"]
        options += [f"top-k {decode.top_k}"] * bool(decode.top_k)
        options += [f"top-p {decode.top_p:g}"] * (decode.top_p < 1)
        search = f"sampling ({', '.join(options)})"
    elif decode.beam == 1:
        search = "greedy"
    else:
        form = " (plain penalty)" * (decode.length_penalty == "plain")
        search = f"beam {decode.beam}, alpha {decode.alpha}{form}"
    return search + f", monotonic window {decode.monotonic_window}" * bool(decode.monotonic_window)
