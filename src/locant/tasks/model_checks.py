"""Refuses a position scheme or a kernel that does not fit the model. It needs no data."""

from locant.config.schema import Config, ModelConfig
from locant.errors import InputError
from locant.models.architectures import build_model
from locant.models.encoder_decoder import EncoderDecoder
from locant.positions.combined import Combined
from locant.positions.parser import parse, tree_terms
from locant.tasks.kinds import KINDS


def check_model(config: Config) -> None:
    parse(config.model.positions)
    schemes = _one_scheme(config) if config.task in KINDS else _two_schemes(config)
    if config.model.attention_weights == "relu" and _has_no_positive_logit(config.model):
        raise InputError(
            "quadratic(content=False) gives no logit above 0, so with "
            "model.attention_weights=relu every weight would be 0."
        )
    if config.model.attention_kernel == "cudnn" and (why := _why_not_fused(config, schemes)):
        raise InputError(f"model.attention_kernel=cudnn {why}. Use xla.")


def _one_scheme(config: Config) -> list[Combined]:
    if names := tree_terms(config.model.positions):
        raise InputError(f"{names[0]} needs dependency trees, which only task=translation has.")
    scheme = KINDS[config.task].network(config.model, 1, {}).stack().unbound_scheme()
    scheme.length_limit()
    return [scheme]


def _two_schemes(config: Config) -> list[Combined]:
    model = build_model(config.model, vocab_size=1)
    model.length_limits()
    if config.data.source_prefix and model.needs_trees():
        raise InputError("data.source_prefix has no place in a sentence's dependency tree.")
    if why := _why_not_this_scheme(config.model, model):
        raise InputError(f"model.architecture={config.model.architecture} {why}.")
    return model.schemes()


def _why_not_this_scheme(config: ModelConfig, model: EncoderDecoder) -> str:
    inner = [name for scheme in model.schemes() for name in scheme.beyond_the_input()]
    if inner and config.architecture in ("lstm", "conv"):
        return (
            f"takes positions only with its embeddings, and the scheme {inner[0]} acts inside a "
            "Transformer's layers. Use none, sinusoidal or learned"
        )
    if model.left_to_right:
        return ""
    scheme = config.decoder_positions or config.positions
    if names := tree_terms(scheme):
        return f"has no tree for its target. Put {names[0]} in model.encoder_positions"
    if all(term.name == "none" for term in parse(scheme)):
        return "needs positions in its decoder: without them, all masked tokens look alike"
    return ""


def _has_no_positive_logit(config: ModelConfig) -> bool:
    stacks = (config.encoder_positions, config.decoder_positions)
    terms = [term for text in stacks for term in parse(text or config.positions)]
    return any(term[:2] == ("quadratic", {"content": False}) for term in terms)


def _why_not_fused(config: Config, schemes: list[Combined]) -> str:
    c = config.model
    if names := [name for scheme in schemes for name in scheme.unfusable()]:
        return f"shows no logits or weights, and the scheme {names[0]} needs them"
    if c.attention_layers.strip("F"):
        return "has only full attention"
    if config.task == "images":
        return "needs an even length, which a class token and a grid seldom have"
    if c.attention_dropout:
        return "has no model.attention_dropout"
    if c.dtype == "float32":
        return "needs model.dtype=bfloat16"
    if c.key_width != c.value_width or c.key_width % 8 or c.key_width > 128:
        return "needs keys and values of one width, a multiple of 8 up to 128"
    return "needs an even data.max_length" if config.data.max_length % 2 else ""
