"""Do relative positions beat sinusoids, English to French (Shaw et al. 2018, Table 1)?"""

import runpy
from pathlib import Path

import locant

GERMAN = runpy.run_path(str(Path(__file__).with_name("shaw_table1_en_de.py")))


def get_experiment() -> locant.Experiment:
    return GERMAN["get_experiment"]("fr")


def get_scaled_down() -> locant.Experiment:
    return GERMAN["get_scaled_down"]("fr")
