"""The tasks other than translation, through real TFDS builders on small local files."""

import gzip
import io
import json
import sys
import tarfile
import zipfile

import numpy as np
import pytest

from locant.config.schema import DataConfig
from locant.data import documents
from locant.data.corpora import tfds_builder as building
from locant.data.corpora.tfds import Split
from locant.errors import InputError
from locant.tasks.classification import task as labelled
from locant.tasks.images import task as images
from locant.tasks.summarisation import data as summaries
from tests.support import glue_files
from tests.support.letters import Letters, spelt

pytest.importorskip("tensorflow_datasets", reason="needs the extra `tfds`")


@pytest.fixture(autouse=True)
def publish(tmp_path, monkeypatch):
    """Puts files, by a part of their address, where a user would. No download can connect."""
    building.load_tfds()
    from tensorflow_datasets.core.download import checksums, downloader, util

    def refuse(*_, **__):
        raise util.DownloadError("the server answered 503")

    monkeypatch.setattr(downloader._Downloader, "_sync_download", refuse)
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    (manual := tmp_path / "tfds/downloads/manual").mkdir(parents=True)

    def publish(name, files):
        builder = Split(f"{name}:train").builder
        for part, content in files.items():
            for url in [url for url in builder.url_infos if part in url]:
                (path := building._manual_path(builder, url, manual)).write_bytes(content)
                monkeypatch.setitem(builder.url_infos, url, checksums.compute_url_info(path))

    return publish


@pytest.mark.parametrize("task", glue_files.LAYOUTS)
def test_glue_gives_the_same_pairs_as_its_files(task, publish):
    folder, files = glue_files.LAYOUTS[task][0], glue_files.files(task)
    config = task.removesuffix("_mismatched")
    if task == "mrpc":
        dev = files["dev.tsv"].replace("\t5\t", "\t15\t").replace("\t7\t", "\t17\t")
        both = files["train.tsv"] + dev.partition("\n")[2]
        parts = {"_train.txt": both, "_test.txt": both, "dev_ids": "15\t6\n17\t8\n"}
        publish("glue/mrpc", {part: text.encode() for part, text in parts.items()})
    else:
        with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
            for name, text in files.items():
                unlabelled = task == "cola" and name == "test.tsv"
                archive.writestr(
                    f"{folder}/{name}", "index\tsentence\n0\ta\n" if unlabelled else text
                )
        publish(f"glue/{config}", {f"/{folder}": content.getvalue()})
    data = DataConfig(glue=task)
    assert labelled.read(f"tfds:glue/{config}:train", data) == glue_files.expected(task, "train")
    assert labelled.read("tfds:glue:validation", data) == glue_files.expected(task, "dev")


def test_mnist_is_built_without_tensorflow_and_keeps_every_pixel(publish, monkeypatch):
    pytest.importorskip("PIL", reason="needs the extra `images`")
    from tensorflow_datasets.image_classification import mnist

    for name in "_TRAIN_EXAMPLES", "_TEST_EXAMPLES":
        monkeypatch.setattr(mnist, name, 6)
    pixels = np.random.default_rng(0).integers(0, 256, (6, 28, 28, 1), np.uint8)
    files = {"-images": bytes(16) + pixels.tobytes(), "-labels": bytes(8) + bytes(range(6))}
    publish("mnist", {part: gzip.compress(content) for part, content in files.items()})
    read = images.read("tfds:mnist:train")
    assert np.array_equal(read.pixels, pixels[read.labels]) and sorted(read.labels) == [*range(6)]
    assert read.names == list("0123456789") and "tensorflow" not in sys.modules


def test_cifar_keeps_its_colours_and_names_its_classes(publish):
    pytest.importorskip("PIL", reason="needs the extra `images`")
    planes = np.random.default_rng(0).integers(0, 256, (3, 32, 32), np.uint8)
    files = {f"data_batch_{n}.bin": bytes([n]) + planes.tobytes() for n in range(1, 6)}
    files["test_batch.bin"] = bytes([2]) + planes.tobytes()
    files["batches.meta.txt"] = "\n".join("abcdefghij").encode()
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w:gz") as archive:
        for name, part in files.items():
            info = tarfile.TarInfo(f"cifar-10-batches-bin/{name}")
            info.size = len(part)
            archive.addfile(info, io.BytesIO(part))
    publish("cifar10", {"cifar-10": content.getvalue()})
    for _ in "built", "found":
        read = images.read("tfds:cifar10:test")
        assert np.array_equal(read.pixels, [planes.transpose(1, 2, 0)])
        assert images.stored(read)[0].target == "c"


def test_a_set_of_texts_serves_three_tasks():
    tfds = building.load_tfds()

    class TinyReviews(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            features = {"text": tfds.features.Text(), "title": tfds.features.Text()}
            features["label"] = tfds.features.ClassLabel(names=["neg", "pos"])
            return self.dataset_info_from_configs(
                features=tfds.features.FeaturesDict(features), supervised_keys=("text", "title")
            )

        def _split_generators(self, _):
            return {"train": self._generate_examples(1), "test": self._generate_examples(-1)}

        def _generate_examples(self, label):
            yield 0, {"text": "\xe4\nb", "title": "b", "label": label}

    name, data = "tfds:tiny_reviews:train", DataConfig()
    assert labelled.read(name, data) == [("\xe4 b", "pos")]
    assert spelt(documents.prepare(DataConfig(name, name), Letters()).train) == ["\xe4\nb$"]
    [(source, target)] = summaries.read(name, data)
    assert (json.loads(source), target) == ({"title": "", "documents": [["\xe4", "b"]]}, "b")
    with pytest.raises(InputError, match="record 1: it has no label"):
        labelled.read("tfds:tiny_reviews:test", data)


@pytest.mark.parametrize(
    ("read", "name", "cause"),
    [
        (labelled.read, "wmt14_translate/de-en:train", "needs the feature text"),
        (documents.read, "mnist:train", "needs the feature text"),
        (documents.read, "mnist", "not of the form"),
        (summaries.read, "mnist:train", r"needs the feature image \(Text"),
        (lambda name, _: images.read(name), "cats_vs_dogs:train", "of one size"),
    ],
)
def test_a_set_of_another_kind_is_refused_before_any_download(read, name, cause):
    with pytest.raises(InputError, match=cause):
        read(f"tfds:{name}", DataConfig())
