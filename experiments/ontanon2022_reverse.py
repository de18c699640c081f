"""Do relative positions reverse longer strings of digits (Ontañón et al. 2022, Reverse)?"""

import runpy
from dataclasses import replace
from pathlib import Path

import locant

ADD = runpy.run_path(str(Path(__file__).with_name("ontanon2022_add.py")))


def get_experiment() -> locant.Experiment:
    base = locant.load_config("ontanon2022")
    base.data.train = "diagnostic:ontanon_reverse:train"
    base.data.dev = "diagnostic:ontanon_reverse:dev"
    base.data.test = "diagnostic:ontanon_reverse:test_unseen"
    base.data.max_length = 17
    base.train.batch_tokens = 38 * 17  # packed, about 64 strings
    return replace(ADD["get_experiment"](), base=base)
