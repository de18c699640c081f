from collections import Counter
from itertools import islice, pairwise

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from locant.data.packing import Cursor, Sentences, evaluation_batches, training_batches

LENGTHS = st.lists(st.tuples(st.integers(1, 12), st.integers(1, 12)), min_size=1, max_size=60)


def corpus(lengths):
    """Pair i is made of the token i + 1 on both sides."""
    return [
        Sentences.of([[i + 1] * pair[side] for i, pair in enumerate(lengths)]) for side in (0, 1)
    ]


def pairs_in(batch, lengths):
    """The numbers of a batch's pairs, after checking that each is whole and beside its partner."""
    found = []
    for row in range(len(batch.source.tokens)):
        assert batch.source.segment[row].max() == batch.target.segment[row].max()
        for segment in range(1, batch.source.segment[row].max() + 1):
            found.append(batch.source.tokens[row][batch.source.segment[row] == segment][0] - 1)
            for side, length in zip(batch, lengths[found[-1]], strict=True):
                part = side.segment[row] == segment
                assert side.tokens[row][part].tolist() == [found[-1] + 1] * length
                assert side.position[row][part].tolist() == list(range(length))
    assert not any(side.tokens[side.segment == 0].any() for side in batch)
    return found


def assert_each_pair_once_an_epoch(lengths, seed):
    epochs = [[], [], []]
    for batch, cursor in training_batches(*corpus(lengths), 1, 12, seed, Cursor()):
        if cursor.epoch == 3:
            break
        epochs[cursor.epoch] += pairs_in(batch, lengths)
    assert all(sorted(epoch) == list(range(len(lengths))) for epoch in epochs)
    return epochs


@given(LENGTHS, st.integers(0, 2**31 - 1))
def test_an_epoch_holds_each_pair_exactly_once(lengths, seed):
    assert_each_pair_once_an_epoch(lengths, seed)


def test_epochs_of_several_pools_are_whole_and_shuffled_anew():
    lengths = np.random.default_rng(0).integers(1, 7, (2100, 2)).tolist()
    first, second, _ = assert_each_pair_once_an_epoch(lengths, 0)
    assert first != second and first != assert_each_pair_once_an_epoch(lengths, 1)[0]


@given(LENGTHS, st.integers(1, 9))
def test_evaluation_holds_each_pair_once_in_batches_of_one_shape(lengths, rows):
    batches = list(evaluation_batches(*corpus(lengths), rows, 12))
    assert {batch.target.tokens.shape for batch in batches} == {(rows, 12)}
    found = Counter(pair for batch in batches for pair in pairs_in(batch, lengths))
    assert found == Counter(range(len(lengths)))


def test_every_cursor_continues_the_same_stream():
    sides = corpus(np.random.default_rng(0).integers(1, 7, (1100, 2)))
    stream = list(islice(training_batches(*sides, 40, 12, 3, Cursor()), 20))
    assert {cursor.epoch for _, cursor in stream} >= {0, 1}
    for (_, cursor), expected in pairwise(stream):
        following = next(training_batches(*sides, 40, 12, 3, cursor))
        jax.tree.map(np.testing.assert_array_equal, following, expected)


def test_a_sentence_longer_than_a_row_is_an_error():
    with pytest.raises(ValueError, match="does not fit"):
        next(evaluation_batches(*corpus([(3, 13)]), 1, 12))


def test_pools_packed_together_equal_first_fit_on_each():
    """Over a block of 16 pools, with a last pool that is not full."""
    lengths = np.random.default_rng(0).integers(1, 13, (17 * 1024 + 300, 2))
    expected = []
    for first in range(0, len(lengths), 1024):
        pool, rows = range(first, min(first + 1024, len(lengths))), []
        room = np.full((len(pool), 2), 24)
        for pair in sorted(pool, key=lambda pair: -lengths[pair].sum()):
            row = int(np.flatnonzero((room >= lengths[pair]).all(axis=1))[0])
            room[row] -= lengths[pair]
            rows += [[]] * (row == len(rows))
            rows[row].append(pair)
        expected += rows
    batches = evaluation_batches(*corpus(lengths), 1024, 24)
    sides = [batch.target for batch in batches]
    found = [
        (tokens[(segment > 0) & (position == 0)] - 1).tolist()
        for side in sides
        for tokens, position, segment in zip(*side[:3], strict=True)
    ]
    assert [row for row in found if row] == expected
