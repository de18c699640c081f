"""Trees on their way through a whole run, which has a concatenated split too."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import locant
from locant.config.load import resolve
from locant.data.synthetic import toy
from locant.data.trees import Tree
from locant.errors import InputError
from locant.inference.restore import restore_run
from locant.runs.folder import RunFolder
from locant.tasks.translation.data import prepare

SHORT = [s for s in toy.sentences("dev") + toy.sentences("test") if len(s.heads) <= 6]
SPLITS = {"train": SHORT[:60], "dev": SHORT[:8], "test": SHORT[8:16]}


def write_treebank(prefix, sentences, flat=False):
    def block(sentence):
        heads = [0] + [1] * 5 if flat else sentence.heads
        rows = enumerate(zip(sentence.source.split(), heads, strict=False), start=1)
        return "".join(f"{i}\t{word}\t_\t_\t_\t_\t{head}\t_\t_\t_\n" for i, (word, head) in rows)

    prefix.with_suffix(".de").write_text("".join(f"{s.target}\n" for s in sentences))
    prefix.with_suffix(".en.conllu").write_text("\n".join(map(block, sentences)))
    return prefix.with_suffix(".en.conllu")


@pytest.fixture(scope="module")
def config(micro, tmp_path_factory):
    folder = tmp_path_factory.mktemp("treebank")
    for split, sentences in SPLITS.items():
        write_treebank(folder / split, sentences)
    changes = {
        "model.positions": "tree_absolute+tree_relative(clip=4)",
        "data.concatenate": 2,
        "decode.batch_size": 4,
    }
    return resolve(micro, changes, {f"data.{split}": folder / split for split in SPLITS})


@pytest.fixture(scope="module")
def run(config, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trees") / "run"
    locant.train(config, folder)
    return RunFolder(folder)


def test_trees_change_no_token_and_follow_their_pairs_through_the_filters(config):
    data = replace(config.data, dev="", max_words=5)
    plain, found = prepare(data), prepare(data, trees=True)
    assert plain.summary["train"]["dropped"].keys() == {"held_out", "too_many_words"}
    assert plain.vocabulary.model == found.vocabulary.model
    np.testing.assert_array_equal(plain.train[0].tokens, found.train[0].tokens)
    for split, counts in found.summary.items():
        assert {key: counts[key] for key in counts if key != "trees"} == plain.summary[split]
        if split != "train":
            assert [t.text for t in found.trees[split]] == [p.source for p in found.texts[split]]

    gold = {s.source: Tree.of(s.source, s.source.split(), s.heads) for s in SHORT}
    texts = map(
        found.vocabulary.decode, np.split(found.train[0].tokens, found.train[0].offsets[1:-1])
    )
    expected = [gold[text].extras(found.vocabulary) for text in texts]
    for name, values in found.train[0].extras.items():
        assert values.tolist() == [value for extras in expected for value in extras[name]]


def test_the_toy_corpus_has_its_grammars_trees_and_other_text_needs_a_parser(micro, capsys):
    raw = resolve(micro).data
    with pytest.raises(InputError, match=r"train has none\. Give .*\.conllu .*data\.parser"):
        prepare(raw, trees=True)
    for data in (replace(raw, parser="toy"), replace(raw, train="toy:dev")):
        found = prepare(data, trees=True)
        assert found.describe()[1].startswith("dev: 9 pairs with trees from the toy grammar")
        assert tuple(found.trees["dev"][0].heads) == SHORT[0].heads
    assert "warning" not in capsys.readouterr().err


def test_a_misspelt_parser_is_refused_even_beside_a_treebank(config):
    with pytest.raises(InputError, match="'tyo' is neither 'toy' nor an installed"):
        prepare(replace(config.data, parser="tyo"), trees=True)


@pytest.mark.slow
def test_a_run_scores_the_concatenated_split_and_evaluates_on_test(run, config, command):
    results = run.results()
    assert run.splits() == ["dev", "test", "concatenated"]
    assert results["concatenated"]["sentences"] == len(run.text("concatenated", "hypothesis")) == 4
    for data in ([], ["--data", config.data.test]):
        scores = json.loads(command("evaluate", run.path, "--json", *data)[1])
        assert scores["sha256"] == results["test"]["sha256"]
        assert scores["perplexity"] == pytest.approx(results["test"]["perplexity"], rel=1e-6)


@pytest.mark.slow
def test_scores_and_searches_depend_on_the_trees(run, tmp_path):
    model, found = restore_run(run.path), []
    for flat in (False, True):
        path = write_treebank(tmp_path / "a", SPLITS["test"], flat)
        sources = zip(*model.task.sources(path, "a", 8), strict=True)
        searched = model.task.translator.translate(model.params, *sources)
        perplexity = locant.evaluate(run.path, tmp_path / "a")["perplexity"]
        found.append([perplexity, *(translation.log_probability for translation in searched)])
    assert all(gold != flat for gold, flat in zip(*found, strict=True))


@pytest.mark.slow
def test_a_tree_goes_with_its_sentence_whatever_the_order(run, tmp_path):
    model = restore_run(run.path, max_source_length=6)
    sources = list(model.task.sources(write_treebank(tmp_path / "a", SPLITS["test"]), "a", 8))
    together = model.task.translator.translate(model.params, *zip(*sources, strict=True))
    assert any(translation.shortened for translation in together)
    for source, expected in zip(sources, together, strict=True):
        alone = model.task.translator.translate(model.params, [source.ids] * 4, [source.extras] * 4)
        assert alone[0].log_probability == pytest.approx(expected.log_probability, abs=1e-5)


@pytest.mark.slow
def test_translate_takes_conllu_and_says_so(run, tmp_path, command):
    path = write_treebank(tmp_path / "a", SPLITS["test"])
    stored = run.text("test", "hypothesis")
    assert command("translate", run.path, "--input", path)[1].splitlines() == stored
    with pytest.raises(InputError, match=r"the input has none\. Give the source as a \.conllu"):
        locant.translate(run.path, ["the dog sees the cat"])


@pytest.mark.slow
def test_raw_text_goes_through_the_runs_parser_with_a_warning(run, tmp_path, capsys):
    copy = shutil.copytree(run.path, tmp_path / "copy")
    settings = (copy / "config.json").read_text()
    (copy / "config.json").write_text(settings.replace('"parser": ""', '"parser": "toy"'))
    translations = locant.translate(copy, [*run.text("test", "source"), ""])
    assert translations == [*run.text("test", "hypothesis"), ""]
    assert "from the toy grammar, and those of training from a treebank" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize("split", SPLITS)
def test_changed_trees_are_refused_on_resuming(run, config, split, request):
    prefix = Path(getattr(config.data, split))
    request.addfinalizer(lambda: write_treebank(prefix, SPLITS[split]))
    write_treebank(prefix, SPLITS[split], flat=True)
    with pytest.raises(InputError, match=rf"tree annotation of data\.{split} has changed"):
        locant.train(config, run.path)


@pytest.mark.slow
def test_edited_trees_in_a_run_folder_are_refused(run, tmp_path):
    path = shutil.copytree(run.path, tmp_path / "copy") / "translations" / "test.trees.jsonl"
    path.write_text(path.read_text().replace("[2, ", "[3, ", 1))
    with pytest.raises(InputError, match=r"test\.trees\.jsonl has changed"):
        RunFolder(tmp_path / "copy").trees("test")
