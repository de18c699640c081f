"""The `train` keys."""

from dataclasses import dataclass
from typing import Annotated, Literal

from locant.config.schema.declaration import (
    Count,
    Fraction,
    Natural,
    NonNegative,
    Positive,
    Share,
    key,
)
from locant.config.schema.model import LEFT_TO_RIGHT, needs_softmax
from locant.config.values import Bound, Limit


@dataclass(frozen=True)
class TrainConfig:
    steps: Count = key(100_000, "Updates", resume="may_change")
    batch_tokens: Annotated[Count, Limit(2**28)] = key(
        4096, "Target slots in an update over all devices, rounded down to whole rows"
    )
    accumulation: Annotated[Count, Limit(2**16)] = key(
        1, "Splits each update into parts to save memory. Its size stays", resume="same_results"
    )
    learning_rate: Positive = key(7e-4, "The peak. Vaswani et al.'s is (d_model · warm-up)^-0.5")
    warmup_steps: Natural = key(4000, "Of linear rise to the peak")
    schedule: Literal["inverse_sqrt", "cosine", "linear", "warmup_stable_decay"] = key(
        "inverse_sqrt",
        "`cosine` and `linear` fall to 0 over `train.steps`, `warmup_stable_decay` at their end",
    )
    adam_beta1: Fraction = key(0.9, "Decay of the gradient's mean")
    adam_beta2: Fraction = key(0.98, "Decay of its mean square")
    adam_epsilon: Positive = key(1e-9, "Added to Adam's denominator")
    clip_norm: NonNegative = key(0.0, "Limit on the gradient's global norm. 0 is none")
    label_smoothing: Fraction = key(
        0.1,
        "Spread evenly over all classes. The default is 0.1 for translation and images, else 0",
        idle_if=lambda c: c.data.is_regression,
        derived=True,
    )
    eval_every: Count = key(
        1000, "Steps between validations: dev loss, and in translation greedy BLEU. Each also saves"
    )
    patience: Natural = key(0, "Stops after so many validations without a new best. 0 never stops")
    log_every: Count = key(50, "Steps between rows of metrics.jsonl", resume="same_results")
    checkpoint_every: Count = key(1000, "Steps between checkpoints", resume="may_change")
    average_last: Count = key(
        5, "Checkpoints that are kept, and that `average` takes the mean of", resume="may_change"
    )
    parallel: Literal["jit", "pmap", "fsdp"] = key(
        "jit",
        "How the step runs on all devices. `jit` uses a mesh, and `fsdp` also shards the state",
        resume="same_results",
    )
    start_from: str = key("", "A run whose weights and vocabulary this one starts from")
    allow_edited_scheme: bool = key(
        False,
        "Goes on after an edit to what a scheme of your own computes. The report says so",
        resume="same_results",
    )
    guided_attention: NonNegative = key(
        0.0,
        "Weight of the loss that draws attention to the diagonal",
        needs="encoder_decoder",
        architectures=LEFT_TO_RIGHT,
        clash=needs_softmax("the penalty would only shrink the weights to 0"),
    )
    guided_width: Positive = key(
        0.2,
        "The diagonal's width g, as a share of the sentence",
        idle_if=lambda c: not c.train.guided_attention,
    )
    scheduled_sampling: Share = key(
        0.0,
        "Share of the decoder's input that is its own prediction",
        needs="encoder_decoder",
        architectures=LEFT_TO_RIGHT,
    )
    scheduled_sampling_steps: Natural = key(
        0,
        "Over which that share rises from 0. 0 starts at the full share",
        idle_if=lambda c: not c.train.scheduled_sampling,
    )
    input_noise: Fraction = key(
        0.0,
        "Share of the decoder's input that is random",
        needs="encoder_decoder",
        architectures=LEFT_TO_RIGHT,
    )
    input_loss: Share = key(1.0, "Weight of the extract in the loss", needs="extracts")
    prompt_loss: Share = key(0.0, "Weight of the prompt in the loss", needs="prompts")
    mask_rate: Annotated[float, Bound("above 0 and below 1", lambda x: 0 < x < 1)] = key(
        0.15, "Share of the tokens that are predicted", needs="masking"
    )
    optimizer: Literal["adam", "muon"] = key(
        "adam", "`muon` takes the matrices inside the stacks, and leaves the rest to Adam"
    )
    weight_decay: NonNegative = key(
        0.0, "Decoupled, as in AdamW. It spares biases, norms and the position schemes"
    )
    decay_share: Share = key(
        0.2,
        "Of `train.steps`, over which `warmup_stable_decay` falls linearly",
        idle_if=lambda c: c.train.schedule != "warmup_stable_decay",
    )
    loss: str = key("", "A registered loss of your own, in place of cross-entropy")
    wandb: str = key("", "A Weights & Biases project to log to", resume="same_results")

    def decay_start(self, steps: int) -> int:
        """The last step at the peak learning rate, in a run of so many steps."""
        warmup = max(self.warmup_steps, 1)
        if self.schedule == "warmup_stable_decay":
            return max(warmup, steps - round(self.decay_share * steps))
        return warmup
