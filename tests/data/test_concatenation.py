from itertools import chain

from hypothesis import given
from hypothesis import strategies as st

from locant.data.corpus import Pair
from locant.data.lengths import groups, join_pairs


@given(st.integers(2, 40), st.integers(2, 50))
def test_each_sentence_is_used_once_and_none_stands_alone(count, most):
    found = list(groups(range(count), most))
    assert list(chain.from_iterable(found)) == list(range(count))
    assert all(2 <= len(group) <= most for group in found[:-1])
    assert 2 <= len(found[-1]) <= most + 1


def test_sizes_take_turns():
    assert list(groups("abcdefghijk", 3)) == ["ab", "cde", "fg", "hijk"]


def test_a_blank_side_adds_no_space():
    assert join_pairs([Pair("a", ""), Pair("", "y"), Pair("c d", "z")]) == ("a c d", "y z")
