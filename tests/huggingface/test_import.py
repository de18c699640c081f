import json
import shutil

import jax
import numpy as np
import pytest
import sentencepiece
from safetensors.numpy import load_file, save_file

import locant
from locant.config.load import resolve
from locant.data.huggingface_tokeniser import original_ids
from locant.huggingface import checkpoint as files
from locant.huggingface.run import import_model
from locant.inference.restore import restore_run
from locant.runs.folder import RunFolder
from locant.training.checkpoints import Checkpoints
from locant.training.fine_tuning import first_weights
from locant.training.start import checked_task
from tests.support.micro import contents
from tests.support.models import logits_of, pack_batch
from tests.support.small_t5 import ROWS, SETTINGS, t5_logits, write_small_t5

PREFIX = "translate English to German: "


@pytest.fixture(scope="module")
def imported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("import")
    write_small_t5(folder / "t5")
    import_model(str(folder / "t5"), folder / "run", {"decode.max_output_ratio": 0.0})
    return folder / "run"


@pytest.fixture
def checkpoint(imported, tmp_path):
    return shutil.copytree(imported.with_name("t5"), tmp_path / "t5")


def test_ids_and_logits_are_t5s(imported):
    model = restore_run(imported)
    order = original_ids(model.vocabulary)
    pieces = sentencepiece.SentencePieceProcessor(str(imported.with_name("t5") / "spiece.model"))
    text = "the dog sees a cat \N{SNOWMAN}"
    [source], vocabulary = model.task.sources([text], "", 1), model.vocabulary
    assert order[source.ids].tolist() == [*pieces.encode(PREFIX + text), 1]
    assert sorted(order) == list(range(ROWS)) == list(range(len(vocabulary)))
    assert vocabulary.decode([*source.ids, ROWS - 1]).strip() == PREFIX + text[:-2]

    target = list(range(20, 34))
    batch = pack_batch([[(source.ids, target)]], 48)
    tensors = load_file(imported.with_name("t5") / "model.safetensors")
    expected = t5_logits(tensors, order[source.ids], order[target])[:, order]
    found = logits_of(model.task.model, model.params, batch)[0, :14]
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_it_translates_and_evaluates_and_counts_unknown_text(imported, micro, command, tmp_path):
    (tmp_path / "in").write_text("the dog\n\n\N{SNOWMAN}\n")
    status, out, err = command("translate", imported, "--input", tmp_path / "in")
    assert status == 0 and out.split("\n")[1] == "" and out.count("\n") == 3
    assert "text that the vocabulary lacks" in err
    assert "Pass --data" in command("evaluate", imported)[2]
    assert "imported" in command("status", imported)[1]


@pytest.mark.slow
def test_further_training_starts_from_its_weights_and_leaves_it_alone(
    imported, micro, command, tmp_path
):
    before, data = contents(imported), locant.load_config(micro).data
    flags = {"data.train": data.train, "data.dev": data.dev, "data.max_length": 64}
    flags |= {"train.steps": 2, "train.batch_tokens": 128, "decode.beam": 1}
    flags = ["--config", imported, *(f"--config.{key}={value}" for key, value in flags.items())]
    status, _, err = command("train", *flags, "--workdir", imported)
    assert status == 2 and f"--config {imported}" in err
    for flag in ("--config.model.norm_epsilon=0.1", "--config.model.encoder_layers=5"):
        assert command("train", *flags, flag, "--workdir", tmp_path / "no")[0] == 2
    assert not (tmp_path / "no").exists()

    assert command("train", *flags, "--workdir", tuned := tmp_path / "tuned")[0] == 0
    by_another_path = f"--config.train.start_from={imported}/../run"
    assert "already ended" in command("train", *flags, by_another_path, "--workdir", tuned)[2]
    assert "config.json" in command("train", "--config", tuned, "--workdir", tuned)[2]
    old, new = restore_run(imported), restore_run(tmp_path / "tuned")
    changes = jax.tree.leaves(
        jax.tree.map(lambda a, b: np.abs(a - b).max(), old.params, new.params)
    )
    assert min(changes) > 0 and max(changes) < 1e-5
    assert new.task.translator.prefix == PREFIX and contents(imported) == before


def test_further_training_names_what_no_longer_fits_the_weights(imported, command, tmp_path):
    (tmp_path / "text.en").write_text("the dog\n\N{SNOWMAN}\na cat\n\N{SNOWMAN} sees\n")
    (tmp_path / "text.fr").write_text("\N{SNOWMAN}\nthe cat\na dog\n\N{SNOWMAN}\n")
    scheme = locant.load_config(imported).model.positions.replace("distance=", "distance=1")
    flags = {"data.train": tmp_path / "text", "data.dev": tmp_path / "text"}
    flags |= {"data.target_lang": "fr", "model.positions": scheme}
    flags = ["--config", imported, *(f"--config.{key}={value}" for key, value in flags.items())]
    err = " ".join(command("sweep", *flags, "--workdir", tmp_path / "s", "--dry-run")[2].split())
    assert f"is still {PREFIX!r}" in err and "were trained with" in err
    assert "lacks characters of 3 training pairs" in command("prepare", *flags)[1]


def test_imported_weights_can_take_another_scheme(imported, tmp_path):
    (tmp_path / "text.tsv").write_text("the dog\tthe cat\na cat\ta dog\n")
    changes = dict.fromkeys(("data.train", "data.dev"), tmp_path / "text.tsv")
    run = RunFolder(tmp_path / "run")
    task = checked_task(resolve(imported, changes, {"model.positions": "rotary"}), run)
    run.path.mkdir()
    run.create(task.config, task.data, {})
    first = first_weights(task, run)
    published_weights, _ = Checkpoints(imported / "checkpoints").model(task.config)
    for stack in ("encoder", "decoder"):
        del published_weights[stack]["positions"]
    jax.tree.map(np.testing.assert_array_equal, first, published_weights)
    dropped = run.record().started_from["dropped"]
    assert dropped == ["encoder/positions/t5/table", "decoder/positions/t5/table"]


def test_a_stray_file_is_ignored_and_shards_may_not_overlap(checkpoint):
    whole = load_file(checkpoint / "model.safetensors")
    save_file({"shared.weight": np.zeros(1)}, checkpoint / "model_old.safetensors")
    assert files.Checkpoint(str(checkpoint)).tensors()["shared.weight"].any()
    (checkpoint / "model.safetensors").unlink()
    last = {"shared.weight": whole.pop("shared.weight")}
    for number, part in enumerate([whole, last], start=1):
        save_file(part, checkpoint / f"model-0{number}-of-02.safetensors")
    assert files.Checkpoint(str(checkpoint)).tensors().keys() == (whole | last).keys()
    save_file(last, checkpoint / "model-01-of-01.safetensors")
    with pytest.raises(locant.LocantError, match="both hold shared"):
        files.Checkpoint(str(checkpoint)).tensors()


def test_the_languages_choose_the_prefix(checkpoint, command, tmp_path):
    flags = "import", checkpoint, "--workdir", tmp_path / "run"
    assert "source_prefix" in command(*flags, "--config.data.target_lang=ja")[2]
    assert "fixed by the weights" in command(*flags, "--config.model.heads=2")[2]
    assert "English to French: " in command(*flags, "--config.data.target_lang=fr")[1]
    assert "already holds a run" in command(*flags)[2]


def change_tensors(folder, change):
    save_file(change(load_file(folder / "model.safetensors")), folder / "model.safetensors")


def change_settings(folder, **changes):
    (folder / "config.json").write_text(json.dumps(SETTINGS | changes))


def cut(path):
    path.write_bytes(path.read_bytes()[:-99])


FAULTS = {
    "type bloom": lambda f: change_settings(f, model_type="bloom"),
    "wi_1.weight": lambda f: change_settings(f, feed_forward_proj="gated-gelu"),
    "do not fit": lambda f: change_settings(f, d_ff=25),
    "does not give d_kv": lambda f: change_settings(f, d_kv=None),
    "lacks the tensor": lambda f: change_settings(f, num_layers=3),
    "no part of T5": lambda f: change_tensors(f, lambda t: t | {"extra": np.ones(1)}),
    "safetensors is truncated": lambda f: cut(f / "model.safetensors"),
    "spiece.model is truncated": lambda f: cut(f / "spiece.model"),
    "no model.safetensors": lambda f: (f / "model.safetensors").unlink(),
    "no spiece.model": lambda f: (f / "spiece.model").unlink(),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_checkpoint_that_does_not_fit_is_refused(checkpoint, command, tmp_path, cause):
    FAULTS[cause](checkpoint)
    status, _, err = command("import", checkpoint, "--workdir", tmp_path / "run")
    assert status == 2 and cause in err and not (tmp_path / "run").exists()


def test_weights_in_bfloat16_are_read(checkpoint):
    change_tensors(checkpoint, lambda t: {k: v.astype(jax.numpy.bfloat16) for k, v in t.items()})
    assert files.Checkpoint(str(checkpoint)).tensors()["shared.weight"].dtype == np.float32


def test_a_failed_download_says_which_files_a_folder_needs(command, monkeypatch, tmp_path):
    def offline(name, **options):
        raise ConnectionError("no route")

    monkeypatch.setattr(files, "snapshot_download", offline)
    status, _, err = command("import", "some/model", "--workdir", tmp_path)
    assert status == 2 and "no route" in err and "spiece.model" in err
