import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from locant.data.packing import Sentences, evaluation_batches
from locant.data.trees import token_extras
from locant.errors import InputError
from locant.positions.base import Positions, StackShape
from locant.positions.registry import SCHEMES
from tests.support import naive_trees
from tests.support.models import logits_of, pack_batch, random_model, random_pairs

CASES = {
    "tree_absolute": {"tree_absolute": {}},
    "tree_relative": {"tree_relative": {}},
    "sinusoidal+shaw(clip=2)+tree_absolute(with_index=True)+tree_relative(edge=arc, clip=5)": {
        "sinusoidal": {},
        "shaw": {"clip": 2},
        "tree_absolute": {"with_index": True},
        "tree_relative": {"edge": "arc", "clip": 5},
    },
}
# Heads, and each word's pieces. The first tree has crossing arcs and a word without a piece.
TREES = [
    ([4, 5, 0, 3, 3, 4, 6, 7, 5], [1, 2, 1, 0, 3, 1, 1, 2, 1]),
    ([2, 0, 4, 2], [2, 1, 1, 1]),
]


def test_every_tree_scheme_has_a_reference():
    assert {name for name, scheme in SCHEMES.items() if scheme.needs_trees} <= CASES.keys()


@pytest.mark.parametrize("scheme", CASES)
def test_packed_sentences_equal_the_papers_loops(scheme):
    model, params = random_model(positions=scheme, decoder_layers=1)
    pairs = random_pairs(*((sum(pieces) + 1, 4) for _, pieces in TREES))
    sources, targets = zip(*pairs, strict=True)
    sides = Sentences.of(sources, [token_extras(*tree) for tree in TREES]), Sentences.of(targets)
    [batch] = evaluation_batches(*sides, batch_size=1, length=24)
    expected = [
        naive_trees.logits(model.config, params, *pair, CASES[scheme], *tree)
        for pair, tree in zip(pairs, TREES, strict=True)
    ]
    assert_allclose(logits_of(model, params, batch)[0, :8], np.vstack(expected), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("edge", "expected"), [("path", [5, 2, 6, 0, 1, 3, -7]), ("arc", [5, 4, 6, 0, 1, -3, -7])]
)
def test_the_example_in_the_docs(edge, expected):
    # the dogs near some cats sleep: "some" is the query.
    extras = token_extras([2, 6, 5, 5, 2, 0], [1] * 6)
    assert extras["depth"].tolist() == [2, 1, 3, 3, 2, 0, 4]
    row = np.arange(7)[None]
    positions = Positions(row, row * 0 + 1, {name: x[None] for name, x in extras.items()})
    scheme = SCHEMES["tree_relative"](StackShape(1, 1, 2, 2, 2, False), edge=edge, clip=9)
    labels, _ = scheme.init_with_output(jax.random.key(0), positions, positions, method="relate")
    assert (labels[0, 3] - 9).tolist() == expected


def test_a_source_without_its_tree_is_refused():
    with pytest.raises(InputError, match="a tree scheme needs depth"):
        logits_of(*random_model(positions="tree_relative"), pack_batch([random_pairs((3, 3))], 3))
