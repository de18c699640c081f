"""Does a small decoder summarise an abstract better than one of its own sentences does?"""

import locant


def get_experiment() -> locant.Experiment:
    return locant.Experiment(base="scitldr_tiny", variants={"local and compressed": {}})
