"""Checks of a config's position schemes and attention kernel. They need no data."""

from locant.config.schema import Config, ModelConfig
from locant.config.schema.model import WITH_BLOCKS
from locant.errors import InputError
from locant.layers.variants.long_attention import is_long
from locant.plugins.registry import is_plugin
from locant.positions.combined import Combined
from locant.positions.parser import Term, parse
from locant.system.terminal import note_once
from locant.tasks.base import Task
from locant.tasks.build import task_class
from locant.tasks.registry import describe
from locant.tasks.sizes import check_scheme_sizes

# For each kind of attention, where its scheme's weights lie in the model's.
WEIGHTS_AT = {
    "encoder": ("encoder", "positions"),
    "decoder": ("decoder", "positions"),
    "cross": ("decoder", "cross_positions"),
}
_NEED_EVERY_KEY = ("mix_tokens", "relate_layer")
_PENALTIES = ("alibi", "kerple", "forgetting")  # biases that are never above 0


def check_model(config: Config) -> None:
    """Refuses a scheme or a kernel that does not fit the model."""
    parse(config.model.positions)
    schemes = task_class(config).checked_schemes(config)
    check_scheme_sizes(schemes)
    never_positive = any(map(_has_no_positive_logit, schemes))
    if config.model.attention_weights == "relu" and never_positive:
        raise InputError(
            "quadratic(content=False) gives no logit above 0, so with "
            "model.attention_weights=relu every weight would be 0."
        )
    weighing = [name for scheme in schemes for name in scheme.using("weigh_keys")]
    if config.model.attention_weights != "softmax" and weighing:
        raise InputError(
            f"the scheme {weighing[0]} makes attention's weights itself, so "
            f"model.attention_weights={config.model.attention_weights} cannot go with it."
        )
    if config.model.attention_layers.strip("F") and (names := schemes[0].using(*_NEED_EVERY_KEY)):
        raise InputError(
            f"the scheme {names[0]} follows a text token by token, and the L and M layers of "
            "model.attention_layers regroup their keys. For local attention, add sliding_window."
        )
    if config.model.attention_kernel == "cudnn" and (why := _why_not_fused(config, schemes)):
        raise InputError(f"model.attention_kernel=cudnn {why}. Use xla.")


def check_causal_training(task: Task) -> None:
    """Refuses to train a decoder on sequences in which its scheme shows how many tokens follow."""
    for scheme in task.checked_schemes(task.config):
        if not scheme.stack.causal or (limit := scheme.causal_limit()) is None:
            continue
        _, targets = task.train
        if (longest := min(targets.longest, task.config.data.max_length)) > limit:
            raise InputError(
                f"the scheme {scheme.text!r} is causal only up to {limit:,} tokens, and the "
                f"training data has sequences of {longest:,}. The model could learn from it "
                f"where a text ends. Lower data.max_length to {limit:,}, raise the scheme's "
                "trained_length, or train with a fixed scaling such as yarn."
            )


def stack_schemes(config: Config) -> dict[str, Combined]:
    """The scheme of each kind of attention that the model has, unbound."""
    schemes = task_class(config).checked_schemes(config)
    return dict(zip([*describe(config).stacks, "cross"], schemes, strict=False))


def attention_blocks(config: Config, length: int) -> dict[str, int]:
    """For each stack whose full attention splits rows of this length, the queries in a block."""
    model = config.model
    blocks: dict[str, int] = {}
    if model.architecture in WITH_BLOCKS and is_long(length, model.query_block):
        for stack, scheme in zip(
            describe(config).stacks, stack_schemes(config).values(), strict=False
        ):
            if names := scheme.needs_whole_rows():
                note_once(
                    f"The scheme {names[0]} does not claim works_in_blocks, so its memory grows "
                    "with the square of the length."
                )
            else:
                blocks[stack] = model.query_block
    return blocks


def plugin_schemes(model: ModelConfig) -> list[str]:
    """The names of the schemes in use that are not locant's own."""
    return sorted({term.name for term in _terms(model) if is_plugin("scheme", term.name)})


def _terms(model: ModelConfig) -> list[Term]:
    return [term for text in model.schemes.values() for term in parse(text)]


def _has_no_positive_logit(scheme: Combined) -> bool:
    """Whether a layer's last word on the logits is a quadratic penalty, or others like it."""
    for term in reversed(parse(scheme.text)):
        if term.name == "quadratic" and not term.settings.get("content", True):
            return True
        scores = term.name in scheme.using("score")
        if scores and all(term.pattern) and term.name not in _PENALTIES:
            return False
    return False


def _why_not_fused(config: Config, schemes: list[Combined]) -> str:
    c = config.model
    if names := [name for scheme in schemes for name in scheme.unfusable()]:
        return f"shows no logits or weights, and the scheme {names[0]} needs them"
    if c.attention_layers.strip("F"):
        return "has only full attention"
    if why := task_class(config).why_not_fused(config):
        return why
    if c.attention_dropout:
        return "has no model.attention_dropout"
    if c.dtype == "float32":
        return "needs model.dtype=bfloat16"
    if c.key_width != c.value_width or c.key_width % 8 or c.key_width > 128:
        return "needs keys and values of one width, a multiple of 8 up to 128"
    return ""
