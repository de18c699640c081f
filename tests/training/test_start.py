"""What is said or refused of the data before training."""

import pytest

from locant.config.keys import freeze
from locant.errors import InputError
from locant.training.start import checked_data
from tests.tasks.support import TASKS, config_of


@pytest.mark.parametrize("task", TASKS)
def test_held_out_inputs_that_training_saw_are_counted(task):
    same = checked_data(config_of(task))
    assert same.summary["dev"]["overlap"]["sources"] == len(same.texts["dev"])
    assert f"also in train: {len(same.texts['dev'])} of the" in same.describe()[1]
    apart = checked_data(config_of(task, data__dev=""))
    assert apart.summary["dev"]["overlap"] == {"sources": 0, "pairs": 0}


@pytest.mark.parametrize(
    "task, changes, cause",
    [
        ("language_model", {"data__train": "digits:train"}, "a set of images, not of documents"),
        ("summarisation", {"decode__max_output_ratio": 3.0}, "needs task=translation"),
        ("images", {"model__patch_size": 3}, "does not divide"),
    ],
)
def test_prepare_refuses_what_train_would(task, changes, cause):
    with pytest.raises(InputError, match=cause):
        checked_data(config_of(task, **changes))


def test_translation_says_what_another_tasks_set_holds():
    with pytest.raises(InputError, match="a set of labelled texts, not of sentence pairs"):
        checked_data(freeze({"data.train": "glue:train"}))


def test_prepare_refuses_a_sentence_that_the_scheme_cannot_place(micro, command):
    flag = "--config.model.positions=learned(max_length=4)"
    status, _, err = command("prepare", "--config", micro, flag)
    assert status == 2 and "the longest source" in err
