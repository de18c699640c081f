"""Image classification: an encoder over patches (Dosovitskiy et al. 2021)."""

from locant.config.schema import Config
from locant.metrics.answers import ACCURACY
from locant.metrics.metric import Metric
from locant.tasks.description import Description


class ImageDescription(Description):
    name = family = "images"
    implementation = "locant.tasks.images.task:ImageClassification"
    commands = ("predict", "evaluate")
    stacks = ("encoder",)
    traits = ("patches",)
    label_smoothing = 0.1
    purpose = "image classification"
    example = "image"
    unit = "training images"
    outputs = "predictions"
    scoring = "Accuracy is in percent"
    real_data = "real images"
    constant_is_suspect = True

    def metrics(self, config: Config) -> list[Metric]:
        return [ACCURACY]


DESCRIPTION = ImageDescription()
