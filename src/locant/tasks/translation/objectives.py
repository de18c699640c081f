"""The objective that a config describes."""

from locant.config.schema import TrainConfig
from locant.models.encoder_decoder import EncoderDecoder
from locant.tasks.translation.exposure import InputNoise, ScheduledSampling
from locant.tasks.translation.guided_attention import GuidedAttention
from locant.tasks.translation.masked_objective import MaskedObjective
from locant.tasks.translation.objective import Feeding, Penalty, TranslationObjective


def objective_for(model: EncoderDecoder, train: TrainConfig | None = None) -> TranslationObjective:
    """The model's training loss, or without `train` its plain negative log-likelihood."""
    objective = TranslationObjective if model.left_to_right else MaskedObjective
    if train is None:
        return objective(model)
    feedings: list[Feeding] = []
    penalties: list[Penalty] = []
    if train.scheduled_sampling:
        feedings.append(ScheduledSampling(train.scheduled_sampling, train.scheduled_sampling_steps))
    if train.input_noise:
        feedings.append(InputNoise(train.input_noise))
    if train.guided_attention:
        penalties.append(GuidedAttention(train.guided_attention, train.guided_width))
    return objective(model, train.label_smoothing, tuple(feedings), tuple(penalties))
