import pytest

from locant.data.corpora.sources import DOCUMENTS, find_file
from locant.data.corpus import open_corpus
from locant.errors import InputError


def test_a_set_of_another_kind_is_refused_by_what_it_holds():
    with pytest.raises(InputError, match="a set of documents, not of sentence pairs"):
        open_corpus("wikitext2:train", "en", "de")
    with pytest.raises(InputError, match="a set of images, not of documents"):
        find_file("digits:train", DOCUMENTS)
