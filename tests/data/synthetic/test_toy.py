from locant.data.corpus import open_corpus
from locant.data.hashes import TextHash
from locant.data.synthetic import toy


def test_the_corpus_never_changes():
    """Stored runs hold these hashes, and could not resume on another text."""
    hashes = {s: TextHash(open_corpus(f"toy:{s}", "en", "de")).hex()[:12] for s in toy.SPLITS}
    assert hashes == {"test": "88d46eae705c", "dev": "1a4faabf226d", "train": "2aa47ad34859"}


def test_splits_share_no_sentence_and_test_goes_far_beyond_training():
    sources = [sentence.source for split in toy.SPLITS for sentence in toy.sentences(split)]
    assert len(set(sources)) == len(sources)
    longest = {split: max(len(s.heads) for s in toy.sentences(split)) for split in toy.SPLITS}
    assert longest == {"train": 16, "dev": 16, "test": 48}


def test_word_order_agreement_and_tree_of_one_sentence():
    assert toy.sentences("test")[1] == (
        "the small dogs behind the clever young doctor thank every tired sailor",
        "dam laka kloka juna taka doi hundoi pienoi von navo moedo danken",
        (3, 3, 9, 8, 8, 8, 8, 3, 0, 12, 12, 9),
        (
            "det",
            "amod",
            "nsubj",
            "case",
            "det",
            "amod",
            "amod",
            "nmod",
            "root",
            "det",
            "amod",
            "obj",
        ),
    )


def test_every_sentence_has_one_tree():
    for sentence in toy.sentences("test"):
        assert len(sentence.heads) == len(sentence.source.split()) == len(sentence.target.split())
        assert sentence.heads.count(0) == 1
        for word in range(1, len(sentence.heads) + 1):
            for _ in sentence.heads:
                word = word and sentence.heads[word - 1]
            assert word == 0
