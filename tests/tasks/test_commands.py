"""Each task through the commands that translation has."""

import functools
import json
import shutil

import pytest

import locant
from locant.errors import InputError
from tests.support.micro import assert_same_state
from tests.tasks.support import TASKS, config_of


@pytest.fixture(scope="module")
def run_of(tmp_path_factory):
    @functools.cache
    def trained(task):
        locant.train(config_of(task), folder := tmp_path_factory.mktemp(task))
        return folder

    return trained


def slow(task):
    return pytest.param(task, marks=pytest.mark.slow)


@pytest.mark.parametrize("task", [slow(x) if x in ("images", "masked_lm") else x for x in TASKS])
def test_evaluate_repeats_the_results_of_a_moved_run(task, run_of, command, tmp_path):
    moved = shutil.copytree(run_of(task), tmp_path / "moved")
    recorded = json.loads((moved / "results.json").read_text())["dev"]
    for data in ([], ["--data", config_of(task).data.dev]):
        status, out, err = command("evaluate", moved, *data, "--json")
        assert status == 0 and recorded.items() <= json.loads(out).items(), err
    assert locant.evaluate(moved, config_of(task).data.dev) == json.loads(out)
    assert f"{recorded[recorded['metric']]:.2f}" in command("evaluate", moved)[1]


@pytest.mark.slow
@pytest.mark.parametrize("task", ["masked_lm", "images"])
def test_resuming_is_exact(task, run_of, tmp_path):
    locant.train(config_of(task, train__steps=2), tmp_path)
    locant.train(config_of(task), tmp_path)
    assert_same_state(tmp_path, run_of(task))


def test_examples_of_training_are_left_out_although_the_training_file_is_gone(command, tmp_path):
    def written(name, numbers):
        rows = "".join(f"text {n}\t{n % 2}\n" for n in numbers)
        (tmp_path / name).write_text(f"text\tlabel\n{rows}")
        return tmp_path / name

    train, test = written("train.tsv", range(20)), written("test.tsv", range(17, 27))
    dev = written("dev.tsv", range(30, 34))
    config = config_of("classification", data__train=train, data__dev=dev, data__test=test)
    results = locant.train(config, run := tmp_path / "run")
    train.unlink()
    assert "in_training_data" not in results["dev"]
    for scores in (results["test"], locant.evaluate(run), locant.evaluate(run, test)):
        sizes = scores["sentences"], scores["in_training_data"], scores["all_examples"]["sentences"]
        assert sizes == (7, 3, 10)
    assert len((run / "predictions/test.hypothesis.txt").read_text().splitlines()) == 10
    assert "all of them" in command("evaluate", run, "--data", written("seen.tsv", range(5)))[1]


def test_the_flags_of_windows(run_of, command):
    run, options = run_of("language_model"), {"lengths": [8], "stride": 4, "first_tokens": 10}
    scores = locant.evaluate(run, **options)
    out = command("evaluate", run, "--lengths", 8, "--stride", 4, "--first-tokens", 10)[1]
    assert "stride:4|first_tokens:10" in out and f"byte {scores['bits_per_byte']:.4f}" in out
    assert scores["tokens"] < locant.evaluate(run)["tokens"]
    assert f"byte {scores['bits_per_byte_by_length']['8']:.4f}" in out
    assert scores["bits_per_byte_by_length"]["8"] != scores["bits_per_byte"]


def test_wikitexts_blank_lines_count_by_default(run_of, tmp_path):
    (wiki := tmp_path / "wiki.raw").write_bytes(b" \r\n = Dog = \r\n \r\n the old dog \r\n \r\n")
    run = run_of("language_model")
    words = [locant.evaluate(run, wiki, keep_blank_lines=x)["words"] for x in (False, None)]
    assert words == [6, 6 + 5]
    with pytest.raises(InputError, match="name the corpus"):
        locant.evaluate(run, keep_blank_lines=False)


def test_a_completion_model_is_inspected(run_of, command, tmp_path):
    status, _, err = command("inspect", run_of("completion"), "--text", "1 2", "--output", tmp_path)
    assert status == 0 and (tmp_path / "inspection.html").exists(), err


def test_generate_answers_line_for_line(run_of, command, tmp_path):
    run, prompts = run_of("language_model"), ["the old dog", "", "every  king sees"]
    (tmp_path / "in").write_text("".join(f"{prompt}\n" for prompt in prompts))
    status, out, _ = command("generate", run, "--input", tmp_path / "in")
    lines = out.split("\n")[:-1]
    assert status == 0 and len(lines) == 3 and all(map(str.startswith, lines, prompts))
    samples = [locant.generate(run, prompts, sample=True, seed=seed) for seed in (1, 1, 2)]
    assert samples[0] == samples[1] != samples[2]


def test_generate_summarises_as_evaluation_did(run_of):
    run = run_of("summarisation")
    stored = json.loads((run / "predictions/dev.source.txt").read_text().splitlines()[0])
    line = json.dumps({"title": stored["title"], "source": stored["documents"]})
    first = (run / "predictions/dev.hypothesis.txt").read_text().splitlines()[0]
    assert locant.generate(run, ["", line], max_tokens=6, beam=2) == ["", first]
    with pytest.raises(InputError, match="line 2"):
        locant.generate(run, ["a dog", '{"title": "no source"}'])


def test_a_command_that_does_not_fit_names_one_that_does(run_of, finished_run, command):
    labels = run_of("classification") / "predictions/dev.hypothesis.txt"
    for words, advice in [
        (["score", labels, "--reference", labels], "locant evaluate scores it."),
        (["translate", run_of("language_model")], "Use locant generate, evaluate, inspect or"),
        (["inspect", run_of("images"), "--text", "a"], "Use locant predict or evaluate."),
        (["generate", run_of("classification")], "Use locant predict, evaluate or inspect."),
        (["generate", finished_run], "Use locant translate"),
        (["evaluate", run_of("images"), "--lengths", "8"], "task=language_model"),
        (["evaluate", run_of("language_model"), "--lengths", "long"], "such as 256,512"),
    ]:
        status, _, err = command(*words)
        assert status == 2 and advice in err


@pytest.mark.parametrize(
    "task, changes, cause",
    [
        ("language_model", {"model__attention_layers": "L"}, "a letter for each of the 2"),
        ("language_model", {"model__attention_layers": "LX"}, "F is full"),
        ("language_model", {"model__architecture": "lstm"}, "needs task=translation"),
        ("language_model", {"model__positions": "tree_relative"}, "needs dependency trees"),
        (
            "language_model",
            {"model__positions": "learned", "data__eval_lengths": "600"},
            "only 512",
        ),
        ("masked_lm", {"model__attention_layers": "LM"}, "needs task=language_model"),
        ("masked_lm", {"model__positions": "learned(max_length=8)"}, "covers only 8"),
        ("summarisation", {"data__summary_length": 31}, "no room"),
        ("classification", {"data__glue": "mrpc", "data__regression": True}, "are labels"),
        ("images", {"model__patch_size": 3}, "does not divide images of 8 by 8"),
    ],
)
def test_refusals_leave_nothing_behind(task, changes, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        locant.train(config_of(task, **changes), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_run_starts_only_from_its_own_family(run_of, tmp_path):
    with pytest.raises(InputError, match="whose model is for task=masked_lm"):
        locant.train(config_of("language_model", train__start_from=run_of("masked_lm")), tmp_path)


def test_a_key_of_the_familys_other_task_is_refused_unless_inherited(run_of, command, tmp_path):
    flags = "--config", run_of("masked_lm"), "--config.data.regression"
    status, _, err = command("train", *flags, "--workdir", tmp_path / "run")
    assert status == 2 and "needs task=classification" in err


def test_a_label_head_is_kept_only_for_the_same_labels(run_of, tmp_path, capsys):
    (other := tmp_path / "other.tsv").write_text("text\tlabel\na dog\tyes\na cat\tno\n")
    for corpus, is_fresh in [("toy:dev", False), (other, True)]:
        changes = {"train__start_from": run_of("classification"), "train__steps": 1}
        config = config_of("classification", data__train=corpus, data__dev=corpus, **changes)
        locant.train(config, tmp_path / str(is_fresh))
        assert ("starting afresh: label_head" in capsys.readouterr().err) == is_fresh


def test_a_sweep_reports_perplexity_by_length(command, tmp_path):
    base = config_of("language_model", data__eval_lengths="8")
    grid = {"train.learning_rate": [1e-5, 0.01]}
    poor, good = locant.sweep(locant.Experiment(base=base, grid=grid), tmp_path)
    assert good["dev_perplexity"] < poor["dev_perplexity"]
    assert "by position" in (tmp_path / "report.html").read_text()
    assert command("status", tmp_path)[0] == 0
