"""The real TFDS builders, on small archives in the publisher's layout."""

import gzip
import io
import json
import shutil
import struct
import sys
import tarfile
from pathlib import Path

import pytest

from locant.data.corpora import tfds_builder as building
from locant.data.corpora.tfds import _by_language
from locant.data.corpus import Pair, open_corpus
from locant.errors import InputError

pytest.importorskip("tensorflow_datasets", reason="needs the extra `tfds`")

PARTS = {
    "wmt14_translate/de-en": ["europarl-v7", "commoncrawl", "news-commentary-v9"],
    "wmt14_translate/fr-en": ["europarl-v7", "commoncrawl", "news-commentary-v9", "undoc", "giga"],
    "wmt17_translate/de-en": ["europarl-v7", "commoncrawl", "news-commentary-v12", "rapid2016"],
}
LINES = 20


def text_of(member):
    """Line n of a file names the file, so the source and language of each pair can be told."""
    lines = [f"{Path(member).name} {n} a\rb \N{LINE SEPARATOR} c" for n in range(LINES)]
    if member.endswith(".sgm"):
        lines = [f'<seg id="{n}">{Path(member).name} {n} \xe4</seg>' for n in range(LINES)]
    content = "".join(f"{line}\n" for line in lines).encode()
    return gzip.compress(content) if member.endswith(".gz") else content


def write_archives(builder, manual):
    from tensorflow_datasets.translate.wmt import DATASET_MAP

    language, archives = builder.builder_config.language_pair[0], {}
    for part in (DATASET_MAP[name] for names in builder.subsets.values() for name in names):
        [url] = part.get_url(language)
        archives.setdefault(url, ["../outside"]).extend(part.get_path(language))
    manual.mkdir(parents=True, exist_ok=True)
    for url, members in archives.items():
        name = url.rpartition("/")[2]
        with tarfile.open(manual / name, "w:gz" if name.endswith("gz") else "w") as archive:
            for member in members:
                info = tarfile.TarInfo(member)
                info.size = len(content := text_of(member))
                archive.addfile(info, io.BytesIO(content))
    return {url: manual / url.rpartition("/")[2] for url in archives}


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Puts a dataset's archives where a user would. Any download fails before it connects."""
    building.load_tfds()
    from tensorflow_datasets.core.download import checksums, downloader, util

    def refuse(*_, **__):
        raise util.DownloadError("the server answered 503")

    monkeypatch.setattr(downloader._Downloader, "_sync_download", refuse)
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))

    def publish(name, trusted=True):
        builder = building.open_builder(name)
        files = write_archives(builder, tmp_path / "tfds/downloads/manual")
        known = builder.url_infos | checksums.get_all_url_infos()
        for url in files.keys() & known.keys() if trusted else ():
            monkeypatch.setitem(builder.url_infos, url, checksums.compute_url_info(files[url]))
        return files

    return publish


@pytest.mark.parametrize("name", PARTS)
def test_wmt_is_built_without_tensorflow_and_reads_either_way(publish, name, tmp_path):
    publish(name)
    other = name[-5:-3]
    pairs = list(open_corpus(f"tfds:{name}:train", "en", other))
    assert len(pairs) == len(set(pairs)) == LINES * len(PARTS[name])
    for part in PARTS[name]:
        assert sum(pair.source.startswith(part) for pair in pairs) == LINES
    for source, target in pairs:
        file, rest = source.split(" ", 1)
        assert file.removesuffix(".gz").endswith(".en") and target.endswith(f" {rest}")
    assert list(open_corpus(f"tfds:{name}:train", other, "en")) == [Pair(t, s) for s, t in pairs]
    test = list(open_corpus(f"tfds:{name}:test", "en", other))
    assert len(test) == LINES and all(p.source.startswith(f"newstest20{name[3:5]}") for p in test)
    assert "tensorflow" not in sys.modules and not list(tmp_path.rglob("outside"))


def test_a_split_that_spills_to_disk_comes_out_whole(publish, monkeypatch):
    from tensorflow_datasets.core import shuffle

    spilled, add = [], shuffle._Bucket.add
    monkeypatch.setattr(shuffle, "MAX_MEM_BUFFER_SIZE", 500)
    monkeypatch.setattr(shuffle._Bucket, "add", lambda *given: spilled.append(add(*given)))
    publish("wmt14_translate/de-en")
    assert len(set(open_corpus("tfds:wmt14_translate/de-en:train", "en", "de"))) == 3 * LINES
    assert len(spilled) == 5 * LINES


def test_the_shipped_config_prepares_from_tfds(publish, command):
    publish("wmt14_translate/de-en")
    status, out, _ = command("prepare", "--config", "wmt14_en_de_base", "--json")
    counts = {split: part["pairs"] for split, part in json.loads(out).items()}
    assert status == 0 and counts == {"train": 60, "dev": 20, "test": 20}


def test_a_failed_download_names_every_missing_file_and_its_place(publish):
    files = publish("wmt14_translate/fr-en")
    kept, *missing = files
    moved = {url: files[url].rename(files[url].with_suffix(".away")) for url in missing}
    with pytest.raises(InputError, match="503") as failure:
        open_corpus("tfds:wmt14_translate/fr-en:train", "en", "fr")
    assert all(f"{url}  as  {files[url]}" in str(failure.value) for url in missing)
    assert kept not in str(failure.value) and len(missing) == 5
    for url, path in moved.items():
        path.rename(files[url])
    assert len(list(open_corpus("tfds:wmt14_translate/fr-en:train", "en", "fr"))) == 5 * LINES


def test_an_archive_with_the_wrong_checksum_is_refused(publish):
    publish("wmt14_translate/de-en", trusted=False)
    with pytest.raises(InputError, match="wrong checksum"):
        open_corpus("tfds:wmt14_translate/de-en:train", "en", "de")


@pytest.mark.parametrize(
    ("name", "language", "cause"),
    [
        ("wmt14_translate/de-en", "de", "not of the form"),
        ("wmt14_translate/de-en:train", "fr", "unknown language"),
        ("wmt14_translate/xx-en:train", "de", "cannot open"),
        ("wmt14_translate/de-en:dev", "de", "unknown split"),
        ("no_such_set:train", "de", "cannot open"),
        ("squad:train", "de", "not a translation"),
    ],
)
def test_wrong_names_are_refused(publish, name, language, cause):
    publish("wmt14_translate/de-en")
    with pytest.raises(InputError, match=cause):
        open_corpus(f"tfds:{name}", "en", language)


def test_a_set_is_built_and_read_without_the_package_that_macos_lacks(publish, monkeypatch):
    from tensorflow_datasets.core import file_adapters
    from tensorflow_datasets.core.data_sources import array_record

    monkeypatch.setattr(file_adapters, "array_record_module", None)
    for module in (file_adapters, array_record):
        monkeypatch.setattr(module, "array_record_data_source", None)
    publish(name := "wmt14_translate/de-en")
    assert len(list(open_corpus(f"tfds:{name}:train", "en", "de"))) == 3 * LINES

    [shard] = Path(building.open_builder(name).data_dir).glob("*-train.parquet-*")
    shard.write_bytes(shard.read_bytes()[:-9])
    with pytest.raises(InputError, match="cut short"):
        open_corpus(f"tfds:{name}:train", "en", "de")


def test_a_set_that_was_built_as_array_records_gives_the_same_pairs(publish, monkeypatch):
    pytest.importorskip("array_record", reason="TFDS installs it on Linux alone")
    publish(name := "wmt14_translate/de-en")
    expected = list(open_corpus(f"tfds:{name}:train", "en", "de"))
    builder = building.open_builder(name)
    shutil.rmtree(folder := Path(builder.data_dir))
    build = type(builder).download_and_prepare

    def as_array_records(self, **options):
        build(self, **options | {"file_format": "array_record"})

    monkeypatch.setattr(type(builder), "download_and_prepare", as_array_records)
    assert list(open_corpus(f"tfds:{name}:train", "en", "de")) == expected
    assert list(folder.glob("*-train.array_record-*"))


def test_tfrecords_from_tensorflow_are_read_and_a_cut_one_is_refused(publish):
    from pyarrow.parquet import read_table

    publish(name := "wmt14_translate/de-en")
    expected = list(open_corpus(f"tfds:{name}:train", "en", "de"))
    folder = Path(building.open_builder(name).data_dir)
    for path in folder.glob("*.parquet-*"):
        records = read_table(path)["data"].to_pylist()
        framed = b"".join(struct.pack("<QI", len(r), 0) + r + bytes(4) for r in records)
        Path(str(path).replace(".parquet-", ".tfrecord-")).write_bytes(framed)
        path.unlink()
    info = folder / "dataset_info.json"
    info.write_text(info.read_text().replace('"parquet"', '"tfrecord"'))
    assert list(open_corpus(f"tfds:{name}:train", "en", "de")) == expected

    [shard] = folder.glob("*-train.tfrecord-*")
    shard.write_bytes(shard.read_bytes()[:-9])
    with pytest.raises(InputError, match="cut short"):
        open_corpus(f"tfds:{name}:train", "en", "de")


@pytest.mark.parametrize(
    ("name", "example"),
    [
        ("ted_multi_translate", {"translations": {"en": "a", "fr": "b"}, "talk_name": "t"}),
        ("mtnt/fr-en", {"src": "b", "dst": "a"}),
        ("para_crawl/enfr", {"en": "a", "fr": "b"}),
        (
            "tatoeba/tatoeba_fr",
            {"source_language": "fr", "source_sentence": "b"}
            | {"target_language": "en", "target_sentence": "a"},
        ),
    ],
)
def test_the_other_shapes_of_record_give_their_languages(publish, name, example):
    builder = building.open_builder(name)
    features = builder.info.features
    record = features.deserialize_example_np(features.serialize_example(example))
    assert _by_language(record, builder) == {"en": b"a", "fr": b"b"}
