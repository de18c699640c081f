import json

import numpy as np
import pytest
from tokenizers import Tokenizer, models

import locant
from locant.config.schema import DataConfig
from locant.data.corpus import Pair, open_corpus
from locant.data.huggingface_tokeniser import HuggingFaceVocabulary
from locant.data.packing import Sentences
from locant.data.vocabulary import BOS, EOS, Vocabulary
from locant.errors import InputError
from locant.runs.folder import RunFolder
from locant.tasks.build import build_task
from locant.tasks.completion.task import AnswerCodec
from locant.tasks.registry import task_scores
from tests.tasks.support import alone, config_of, first_batch, nats, random_task

PROMPTS, ANSWERS = [[5, 6, 7], [8]], [[9, 10], [11]]
TRAIN = tuple(Sentences.of([[*ids, EOS] for ids in side]) for side in (PROMPTS, ANSWERS))


@pytest.mark.parametrize("separator, prompt_loss", [(True, 0.0), (False, 0.5)])
def test_the_loss_is_of_each_answer_given_its_own_prompt(separator, prompt_loss):
    settings = {"data__answer_mark": separator, "train__prompt_loss": prompt_loss}
    settings["data__verbatim"] = False  # the vocabulary spells only numbers
    settings |= {"data__max_length": 12, "train__batch_tokens": 12}  # one packed row
    task, params = random_task("completion", train=TRAIN, **settings)
    of_prompts, of_answers = [], []
    for prompt, answer in zip(PROMPTS, ANSWERS, strict=True):
        read = [BOS, *prompt, *[BOS] * separator]
        assert task.input_ids(" ".join(map(str, prompt))) == read
        wanted = [*prompt, *[EOS] * separator, *answer, EOS]
        each = nats(alone(task, params, read + answer), wanted)
        of_prompts += list(each[: len(read) - 1])
        of_answers += list(each[len(read) - 1 :])
    loss, tokens = task.objective.loss(params, batch := first_batch(task))
    assert loss == pytest.approx(sum(of_answers) + prompt_loss * sum(of_prompts), rel=1e-4)
    assert tokens == task.counted(batch) == len(of_answers) + len(of_prompts) * (prompt_loss > 0)
    pairs = [Pair("5 6 7", "9 10"), Pair("8", "11")]
    loss = task.answer_loss(params, task.held_out_set("dev", pairs).texts)
    assert loss == pytest.approx(np.mean(of_answers), 1e-4)


def sums(tmp_path, numbers=range(0, 400, 3)):
    lines = [f"{n}+{n % 7}=\t{n + n % 7}\n" for n in numbers]
    (tmp_path / "sums.tsv").write_text("".join(lines))
    path = str(tmp_path / "sums.tsv")
    return {"data__train": path, "data__dev": path, "data__vocabulary": "character"}


def test_a_prompt_and_its_answer_must_fit_a_row_together(tmp_path):
    summary = build_task(config_of("completion", **sums(tmp_path), data__max_length=9)).summary
    # 96+5= and 101 need 10 slots, with the separator and EOS.
    assert summary["dropped"] == {"too_long": 102} and summary["longest_tokens"] == 9
    assert summary["longest_source_characters"] == 5
    with pytest.raises(InputError, match="on both sides together"):
        build_task(config_of("completion", **sums(tmp_path), data__max_length=6))


def test_an_example_past_a_learned_table_is_refused_before_training(tmp_path):
    settings = sums(tmp_path) | {"model__positions": "learned(max_length=9)"}
    with pytest.raises(InputError, match="line 33: 10 tokens"):
        build_task(config_of("completion", **settings, data__max_length=9))


def test_a_published_vocabulary_serves_and_its_second_id_is_no_unknown(tmp_path):
    ids = {symbol: i for i, symbol in enumerate([*"0123456789+=", "<end>"])}
    tokenizer = json.loads(Tokenizer(models.BPE(ids, [])).to_str())
    vocabulary = HuggingFaceVocabulary.of(tokenizer, 12, 12, 12, [12])
    task = build_task(config_of("completion", **sums(tmp_path)), vocabulary)
    assert task.data.vocabulary_remark == "" and task.summary["pairs"] == 134
    assert task.prefix(vocabulary.encode("1+1=")) == [EOS, 1, 10, 1, 11, EOS]


@pytest.mark.parametrize("answer", [" blue", "blue", "\nblue  sky\n"])
def test_an_answer_that_continues_its_prompt_gets_no_extra_space(answer):
    vocabulary = Vocabulary.train(["the sky is blue"] * 9, 300)
    codec = AnswerCodec(vocabulary, DataConfig(verbatim=True, answer_mark=False))
    [ids] = codec.encode([answer])
    assert vocabulary.decode(vocabulary.encode("the sky is")[:-1] + ids) == f"the sky is{answer}"
    assert codec.decode(ids[:-1]) == answer


@pytest.mark.parametrize(
    ("vocabulary", "expected"), [("subword", [0, 0, 100]), ("word", [100, 0, 100])]
)
def test_exact_match_counts_the_whitespace_that_a_model_can_write(vocabulary, expected):
    config = config_of("completion", data__vocabulary=vocabulary)
    pairs = [("a", " a"), ("a b", "a\nb"), ("e\N{COMBINING ACUTE ACCENT}", "\xe9")]
    assert [task_scores(config, [x], [y])["exact_match"] for x, y in pairs] == expected


def test_spaces_and_line_breaks_reach_the_stored_files_and_the_outputs(command, tmp_path):
    record = json.dumps({"prompt": "a\nb", "answer": [" c\nd", "e"]})
    (path := tmp_path / "pairs.jsonl").write_text(f"{record}\n" * 4)
    keys = {"data__train": path, "data__dev": path, "data__vocabulary": "character"}
    config = config_of("completion", **keys, train__steps=40, model__decoder_layers=1)
    run = tmp_path / "run"
    assert locant.train(config, run)["dev"]["exact_match"] == 100
    assert RunFolder(run).text("dev", "hypothesis") == [" c\nd"] * 4
    assert (run / "predictions/dev.source.txt").read_text() == "a\\nb\n" * 4
    assert locant.evaluate(run)["exact_match"] == 100
    (tmp_path / "in").write_text("b\n")
    [answer] = locant.generate(run, ["b"])
    assert json.loads(command("generate", run, "--input", tmp_path / "in", "--json")[1]) == answer
    assert locant.generate(run, ["a\nb"]) == [" c\nd"]


def test_a_header_may_name_the_prompt_and_the_answer(tmp_path):
    (tmp_path / "sums.csv").write_text("answer,prompt\n2,1+1=\n")
    assert list(open_corpus(str(tmp_path / "sums.csv"), "en", "de")) == [("1+1=", "2")]


@pytest.mark.slow
def test_it_learns_to_reverse_the_characters_of_own_files(command, capsys, tmp_path):
    words = [f"{n:03}"[-length:] for n in range(1000) for length in (2, 3)]
    for split, chosen in {"train": words, "test": [*words[5:400:7], "12345"]}.items():
        (tmp_path / f"{split}.tsv").write_text("".join(f"{w}\t{w[::-1]}\n" for w in chosen))
    config = locant.load_config("diagnostic")
    config.model.positions = "learned"
    config.data.update(train=str(tmp_path / "train.tsv"), dev="", test=str(tmp_path / "test.tsv"))
    config.data.update(vocabulary="character", max_length=8)
    config.model.update(d_model=32, d_ff=32, decoder_layers=1)
    config.train.update(steps=250, batch_tokens=128, warmup_steps=20, learning_rate=0.01)
    headline = locant.train(config, tmp_path / "run")["test"]
    results = headline["all_examples"]  # nearly all of the test set was trained on

    by_length = {row["length"]: row for row in results["by_source_length"]}
    assert by_length[3]["exact_match"] > 90 and by_length[5]["exact_match"] == 0
    assert 90 < results["token_accuracy"] < 100
    assert locant.generate(tmp_path / "run", ["407", "", " 91 "]) == ["704", "", "19"]
    capsys.readouterr()
    assert locant.generate(tmp_path / "run", ["407"], answer_tokens=2) == ["70"]
    assert "cut" not in capsys.readouterr().err
    assert locant.generate(tmp_path / "run", ["407"], max_tokens=2) == ["70"]
    assert "1 answer was cut" in capsys.readouterr().err
    again = json.loads(command("evaluate", tmp_path / "run", "--json")[1])
    assert again["all_examples"]["by_source_length"] == results["by_source_length"]
    by_length = {row["length"]: row for row in headline["by_source_length"]}
    assert (
        f"3: {by_length[3]['exact_match']:.0f}, 5: 0\n" in command("evaluate", tmp_path / "run")[1]
    )


@pytest.mark.slow
def test_a_sweep_compares_on_the_prompts_that_are_longer_than_any_in_training(command, tmp_path):
    for split, numbers in {"train": range(10, 100), "test": range(80, 120)}.items():
        (tmp_path / f"{split}.tsv").write_text("".join(f"{n}\t{n}\n" for n in numbers))
    keys = {f"data.{split}": tmp_path / f"{split}.tsv" for split in ("train", "test")}
    keys |= {"data.dev": "", "data.vocabulary": "character", "train.steps": 2}
    keys |= {"model.d_model": 16, "model.decoder_layers": 1}
    flags = [f"--config.{key}={value}" for key, value in keys.items()]
    design = "--vary", "train.learning_rate", "0.01", "0.02", "--workdir", tmp_path / "sweep"
    status, out, err = command("sweep", "--config", "diagnostic", *flags, *design)
    assert status == 0 and "at unseen lengths (3 characters)" in out, err
    table = (tmp_path / "sweep/tables/length.md").read_text()
    assert "Training saw sources of up to 2 characters" in table
