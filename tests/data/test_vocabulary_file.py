"""Text that is already cut into subwords, with its vocabulary, and mixtures of corpora."""

import gzip
import io
import re
from collections import Counter
from itertools import islice

import numpy as np
import pytest
import sentencepiece

import locant
from locant.config.load import resolve
from locant.data.huggingface_tokeniser import open_vocabulary, original_ids
from locant.data.packing import Cursor, Mixture
from locant.data.synthetic import toy
from locant.data.vocabulary import EOS, UNKNOWN
from locant.data.vocabulary_file import already_cut, read_vocabulary
from locant.errors import InputError
from locant.metrics.plain_text import join_subwords
from locant.runs.folder import RunFolder
from locant.runs.identity import differences
from locant.tasks.build import build_task
from locant.training.identify import identify

TEXTS = [text for sentence in toy.sentences("dev") for text in sentence[:2]]


def cut(text):
    return re.sub(r"\b(\w\w)(\w\w+)", r"\1@@ \2", text)


@pytest.fixture
def settings(micro, tmp_path):
    """The micro corpus, cut into subwords, with a dictionary for each language."""
    for language in ("en", "de"):
        texts = {
            s: (micro.parent / f"{s}.{language}").read_text() for s in ("train", "dev", "test")
        }
        for split, text in texts.items():
            (tmp_path / f"{split}.{language}").write_text(cut(text))
        counts = Counter(cut(texts["train"]).split()).most_common()
        (tmp_path / f"dict.{language}.txt").write_text("".join(f"{w} {n}\n" for w, n in counts))
    keys = {f"data.{split}": str(tmp_path / split) for split in ("train", "dev", "test")}
    keys["data.vocabulary_file"] = f"{tmp_path}/dict.en.txt,{tmp_path}/dict.de.txt"
    return keys | {"data.remove_bpe": True, "data.max_length": 24, "train.steps": 2}


@pytest.mark.parametrize(
    "content",
    [
        b"ab@@ 9\n7 3\n\xc3\xa9 1\n",
        b"<unk>\n<s>\n</s>\nab@@\n7\ne\xcc\x81\n\n",
        b"\xef\xbb\xbfab@@\t-0.5\r\n7\t-1e-3\r\n\xc3\xa9\t0\r\n7\t0",
        gzip.compress(b"<unk> 0 #fairseq:overwrite\nab@@ 9\n7 3\n\xc3\xa9 1\n", mtime=0),
    ],
)
def test_each_kind_of_list_gives_its_tokens_in_order(content, tmp_path):
    (tmp_path / "dict.txt").write_bytes(content)
    vocabulary = read_vocabulary([tmp_path / "dict.txt"])
    assert len(vocabulary) == 8 and vocabulary.encode("é ab@@ 7 x") == [7, 5, 6, UNKNOWN, EOS]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("codes", "#version: 0.2\ni n\n", "line 1"),
        ("codes", "1 2\ni n</w>\n", "line 2"),
        ("vocab.yml", "</s>: 0\nthe: 1\n", "no list"),
        ("spm.model", "\n\x0e\n\x05<unk>", "no list"),
        ("dict.txt", "<unk>\n", "no tokens"),
    ],
)
def test_other_files_are_refused(name, content, cause, tmp_path):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=cause):
        read_vocabulary([tmp_path / name])


@pytest.mark.parametrize("options", [{}, {"model_type": "bpe", "byte_fallback": True}])
def test_a_sentencepiece_model_cuts_raw_text_as_it_cuts_pieces(options, tmp_path):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(TEXTS),
        model_writer=model,
        vocab_size=400,
        hard_vocab_limit=False,
        minloglevel=2,
        **options,
    )
    (tmp_path / "spm.model").write_bytes(model.getvalue())
    theirs = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    ours = open_vocabulary(read_vocabulary([tmp_path / "spm.model"]).model)
    assert original_ids(ours).tolist() == list(range(len(ours)))
    for text in [*TEXTS[:20], *(["the € sign"] if options else [])]:
        pieces = theirs.encode(text, out_type=str)
        ids = ours.encode(text)
        assert ours.pieces(ids) == [*pieces, "</s>"] and ours.encode(" ".join(pieces)) == ids
        assert ours.decode(ids) == join_subwords(" ".join(pieces)) == text
        assert ours.encode("  ".join(pieces) + " ") == ids
    with pytest.raises(InputError, match="cannot be joined"):
        read_vocabulary([tmp_path / "spm.model"] * 2)


@pytest.mark.slow
def test_a_run_keeps_its_vocabulary_and_refuses_another(micro, settings, command, tmp_path):
    config, run = resolve(micro, settings), tmp_path / "run"
    results = locant.train(config, run)
    assert "@@" not in (run / "translations/test.hypothesis.txt").read_text()
    assert (
        RunFolder(run).vocabulary().symbols[0] == (tmp_path / "dict.en.txt").read_text().split()[0]
    )

    moved = (tmp_path / "dict.de.txt").rename(tmp_path / "moved.txt")
    assert locant.train(config, run) == results
    config = resolve(config, {"data.vocabulary_file": f"{tmp_path}/dict.en.txt,{moved}"})
    assert locant.train(config, run) == results
    with pytest.raises(InputError, match="vocabulary"):
        locant.train(resolve(config, {"data.vocabulary_file": ""}), run)
    moved.write_text(moved.read_text() + "new 1\n")
    with pytest.raises(InputError, match="not the vocabulary"):
        locant.train(config, run)
    other = identify(config, build_task(config).data)
    assert [each.kind for each in differences(RunFolder(run).identity(), other)] == ["data"]

    with pytest.raises(InputError, match="not cut"):
        locant.translate(run, (micro.parent / "test.en").read_text().splitlines())
    force = "translate", run, "--input", tmp_path / "test.en", "--force"
    assert command(*force, tmp_path / "test.de")[0] == 0
    assert command(*force, micro.parent / "test.de")[0] == 2


@pytest.mark.parametrize(
    "mistake", ["one language", "raw train", "raw test", "raw reference", "no file"]
)
def test_a_vocabulary_that_does_not_fit_the_text_is_refused(mistake, micro, settings, tmp_path):
    change, cause = {
        "one language": ({"data.vocabulary_file": f"{tmp_path}/dict.en.txt"}, "target tokens"),
        "raw train": ({"data.train": str(micro.parent / "train")}, "not cut"),
        "raw test": ({"data.test": str(micro.parent / "test")}, "not cut"),
        "raw reference": ({"data.test": f"{tmp_path}/test.en,{micro.parent}/test.de"}, "not cut"),
        "no file": ({"data.vocabulary_file": "absent.txt"}, "not a file"),
    }[mistake]
    with pytest.raises(InputError, match=cause):
        build_task(resolve(micro, settings, change))


@pytest.mark.parametrize("form", [r"\1@@ \2", r"\1 ##\2", "\\1\uffed \\2", r"\1 \2</w>"])
def test_raw_text_is_refused_whatever_marks_the_subwords(form, tmp_path):
    texts = [re.sub(r"\b(\w\w)(\w\w+)", form, text) for text in TEXTS]
    (tmp_path / "dict.txt").write_text("\n".join(" ".join(texts).split()))
    vocabulary = read_vocabulary([tmp_path / "dict.txt"])
    assert list(already_cut(vocabulary, texts, "text")) == texts
    with pytest.raises(InputError, match="not cut"):
        list(already_cut(vocabulary, TEXTS, "text"))


def test_a_language_model_refuses_the_list_of_other_text(settings, tmp_path):
    keys = {"task": "language_model"}
    keys |= {f"data.{split}": f"{tmp_path}/{split}.en" for split in ("train", "dev")}
    build_task(resolve("tiny", keys, {"data.vocabulary_file": f"{tmp_path}/dict.en.txt"}))
    with pytest.raises(InputError, match="% of the tokens"):
        build_task(resolve("tiny", keys, {"data.vocabulary_file": f"{tmp_path}/dict.de.txt"}))


def test_multi30ks_subwords_are_those_of_10000_joint_merges(real_data):
    real_data("multi30k/tok")
    task = build_task(resolve("multi30k_wu2021"))
    assert len(task.vocabulary.symbols) == 9708 and task.summary["pairs"] == 29_000
    references = map(join_subwords, task.held_out["test"].references)
    assert sum(len(line.split()) for line in references) == 12_103  # as in Wu et al.'s log


def test_a_mixture_uses_every_pair_of_a_corpus_equally_often():
    mixture = Mixture([3, 97], [3, 1])
    counts = np.bincount(np.concatenate([mixture.pairs(0, epoch) for epoch in range(97)]))
    assert counts.tolist() == [25 * 97] * 3 + [25] * 97


@pytest.fixture
def two_corpora(micro, tmp_path):
    for name, lines in {"small": ["", *["a"] * 5], "large": ["b b"] * 95}.items():
        (tmp_path / f"{name}.tsv").write_text("".join(f"{line}\tx\n" for line in lines))
    keys = {"data.train": f"{tmp_path}/small.tsv+{tmp_path}/large.tsv", "data.vocabulary": "word"}
    return resolve(micro, keys)


@pytest.mark.parametrize(("weights", "share"), [("", 0.05), ("1,1", 0.5), ("0.75, 0.25", 0.75)])
def test_weights_give_each_corpus_its_share_and_resume_exactly(two_corpora, weights, share):
    task = build_task(resolve(two_corpora, {"data.weights": weights}))
    batches, cursors = zip(*islice(task.batches(Cursor()), 200), strict=True)
    first = np.concatenate([batch.source.tokens[batch.source.position == 0] for batch in batches])
    small, large = (np.sum(first == task.vocabulary.encode(word)[0]) for word in "ab")
    assert small / (small + large) == pytest.approx(share, abs=0.01)
    resumed, _ = next(task.batches(cursors[100]))
    np.testing.assert_array_equal(resumed.source.tokens, batches[101].source.tokens)


@pytest.mark.parametrize("weights", ["1", "1,2,3", "1,0", "1,-1", "1,nan", "a,b"])
def test_weights_must_match_the_corpora(two_corpora, weights):
    with pytest.raises(InputError, match=r"data\.weights"):
        build_task(resolve(two_corpora, {"data.weights": weights}))
