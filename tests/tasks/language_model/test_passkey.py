import json
import re
from pathlib import Path

import pytest

from locant.decoding.continuation import Continuation
from locant.errors import InputError
from locant.inference.restore import restore_run
from locant.tasks.language_model import passkey

RUN = Path(__file__).parents[2] / "fixtures/release_1/runs/language_model"


@pytest.mark.parametrize("depth", [0, 0.3, 1])
def test_the_prompt_fills_its_length_and_holds_the_key_at_its_depth(depth):
    words = passkey.prompt(str.split, 4217, depth, 1000)
    assert 990 - 4 < len(words) <= 990 and words[-4:] == ["The", "pass", "key", "is"]
    before, _, after = re.split(r"4217", " ".join(words))
    assert before.count("river") / (before + after).count("river") == pytest.approx(depth, abs=0.02)
    with pytest.raises(InputError, match=r"at least \d+ of this model's tokens"):
        passkey.prompt(str.split, 4217, depth, 40)


def test_only_the_first_whole_number_counts():
    answers = " 421.", "is 421 or 7", "4217", "7, 421", "0421", "4 21", ""
    assert [passkey.is_found(421, answer) for answer in answers] == [True] * 2 + [False] * 5


def test_a_reader_of_the_last_tokens_finds_only_late_keys(monkeypatch):
    task = restore_run(RUN).task

    def read_the_end(params, prompts):
        keys = (re.findall(r"\d+", task.vocabulary.decode(ids[-400:])) for ids in prompts)
        return [Continuation(task.vocabulary.encode(" ".join(key))[:-1], False) for key in keys]

    monkeypatch.setattr(passkey, "TextGenerator", lambda *_: read_the_end)
    results = passkey.retrieve(task, None, [400, 700, 2000], depths=3, trials=2)
    assert results["accuracy"] == [[100, 100, 100], [0, 100, 100], [0, 0, 100]]
    keys = [answer["key"] for answer in results["answers"]]
    assert keys == keys[:6] * 3 and len(set(keys)) == 6


@pytest.mark.slow
def test_the_command(command, tmp_path):
    words = "passkey", RUN, "--output", tmp_path, "--depths", 2, "--trials", 1, "--lengths"
    status, out, err = command(*words, "256,200", "--json")
    assert status == 0 and "no length is within" in err
    assert json.loads(out) == json.loads((tmp_path / "passkey.json").read_text())
    assert json.loads(out)["caveat"] in err and json.loads(out)["dtype"] == "float32"
    assert json.loads(out)["lengths"] == [200, 256] and len(json.loads(out)["answers"]) == 4
    assert (tmp_path / "passkey.png").read_bytes().startswith(b"\x89PNG")
    for lengths, cause in [("long", "such as"), ("0", "at least 1"), ("20", "need at least")]:
        status, _, err = command(*words, lengths)
        assert status == 2 and cause in err
