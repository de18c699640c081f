"""Each property must catch the mistakes that it is there for, and say where they show."""

import re

import flax.linen as nn
import jax
import jax.numpy as jnp
import pytest

import locant
from locant.checks.conformance.check import PROPERTIES, probes_of, verdict
from locant.positions.base import offsets, sentence_lengths
from locant.positions.schemes.absolute import sinusoids

pytestmark = pytest.mark.usefixtures("scratch_registry")


class Faulty(locant.PositionScheme):
    def waves(self, index):
        return sinusoids(index, self.stack.d_model, 10000.0, "split")


class PeeksAhead(Faulty):
    def embed_layer(self, x, positions, layer):
        return x + 0.1 * jnp.roll(x, -1, axis=1)


class DrawsForTheTargetsLength(Faulty):
    def embed(self, x, positions):
        stretch = 100 / sentence_lengths(positions) if self.has_rng("dropout") else 1
        return x + self.waves(positions.index * stretch)


class DividesByTheRowsLength(Faulty):
    def embed(self, x, positions):
        return x + self.waves(positions.index / x.shape[1])


class ReadsPadding(Faulty):
    def embed(self, x, positions):
        return x + x.mean(axis=1, keepdims=True)


class CountsSlots(Faulty):
    def embed(self, x, positions):
        return x + self.waves(jnp.arange(x.shape[1]))


class ForgetsTheCache(Faulty):
    def score(self, logits, queries, keys, relation, layer):
        i, j = jnp.indices(logits.shape[2:])
        return logits - layer * abs(i - j)


class LeavesAWeightOut(Faulty):
    def setup(self):
        self.slope = self.param("slope", nn.initializers.ones, ())

    def embed(self, x, positions):
        return x + jax.lax.stop_gradient(self.slope) * self.waves(positions.index)


class TakesTheRootOfZero(Faulty):
    def setup(self):
        self.slope = self.param("slope", nn.initializers.ones, ())

    def embed(self, x, positions):
        return x + jnp.sqrt(self.slope * positions.index)[..., None]


class RoundsAngles(Faulty):
    def rotate(self, x, positions, layer):
        return x * jnp.cos(positions.index.astype(x.dtype))[:, None, :, None]


class AlwaysRounds(Faulty):
    def embed(self, x, positions):
        return x + self.waves(positions.index.astype(jnp.bfloat16))


class WidensKeys(Faulty):
    def rotate(self, x, positions, layer):
        return x.astype(jnp.float32)


class ClaimsTooMuch(Faulty):
    shift_invariant = True

    def relate(self, query, key):
        return offsets(query, key) / (1 + query.index[..., None])

    def score(self, logits, queries, keys, relation, layer):
        return logits + relation[:, None]


class ReadsItsNeighbourInTraining(locant.PositionScheme):
    def embed(self, x, positions):
        return x + jnp.pad(x, [(0, 0), (1, 0), (0, 0)])[:, :-1] if self.has_rng("dropout") else x


class Crashes(Faulty):
    def mix(self, output, weights, relation, layer):
        return output + weights


class Remembers(Faulty):
    """Adds to each key's logit a number that comes from what the layer kept."""

    def score(self, logits, queries, keys, relation, layer):
        return logits + relation[:, None, None]


class SumsAcrossDocuments(Remembers):
    def relate_layer(self, relation, x, history, layer):
        return jnp.tanh(history.keep(x[..., 0]).cumsum(axis=1))


class KeepsNothing(Remembers):
    def relate_layer(self, relation, x, history, layer):
        return x[..., 0]


class TiesItsStateToTheRow(Remembers):
    def relate_layer(self, relation, x, history, layer):
        sign = (-1.0) ** jnp.arange(len(x))[:, None]
        return history.keep(x[..., 0] * sign) * sign


class ConvolvesAcrossDocuments(Faulty):
    def mix_tokens(self, x, site, history, layer):
        return x + history.at_queries(jnp.pad(history.keep(x), [(0, 0), (1, 0), (0, 0)])[:, :-1])


class CountsDigitsAhead(Faulty):
    def read_tokens(self, tokens, positions):
        return {"next": jnp.roll(tokens, -1, axis=1)}


class CountsTheWholeRow(Faulty):
    def read_tokens(self, tokens, positions):
        return {"digits": (tokens < 10).cumsum(axis=1)}


class WeighsHiddenKeys(Faulty):
    def weigh_keys(self, weights, logits, mask, relation, layer):
        return jax.nn.softmax(logits)


class MasksBySlot(Faulty):
    def mask_keys(self, mask, query, key, layer):
        return jnp.arange(mask.shape[-1]) % 2 == 0


class CrossesByTheTargetsLength(Faulty):
    serves_cross_attention = True

    def relate(self, query, key):
        return offsets(query, key) / sentence_lengths(query)[..., None]

    def score(self, logits, queries, keys, relation, layer):
        return logits + relation[:, None]


class ClaimsBlocks(Faulty):
    works_in_blocks = True

    def score(self, logits, queries, keys, relation, layer):
        return logits * (1 + jnp.tri(*logits.shape[2:], k=-2))


FAULTS = [
    ("blocks", ClaimsBlocks, "output, position 3: .* queries go in blocks"),
    ("packing", SumsAcrossDocuments, "layer 0, relate.* sentence 2 of a packed sequence"),
    ("packing", ConvolvesAcrossDocuments, "layer 0, mix_tokens at attention, position 0: "),
    ("packing", CountsTheWholeRow, "read_tokens, digits, position 0: .* sentence 2"),
    ("packing", MasksBySlot, "layer 0, relate.* sentence 2 of a packed sequence"),
    ("cached decoding", KeepsNothing, "layer 0, relate.*, position 1: "),
    ("beam search", TiesItsStateToTheRow, "layer 0, relate.*, position 1: .* change places"),
    ("causality", CountsDigitsAhead, "read_tokens, next, position 19: "),
    ("causality", WeighsHiddenKeys, "layer 0, relate.*, position 0: .* later tokens change"),
    ("causality", CrossesByTheTargetsLength, "layer 0, relate.* the sentence ends sooner"),
    ("causality", PeeksAhead, "layer 1, embed_layer, position 19: .* later tokens change"),
    ("causality", DrawsForTheTargetsLength, "embed, position 1: .* ends sooner, in training"),
    ("padding", DividesByTheRowsLength, "embed, position 1: .* padding and empty sequences"),
    ("padding", ReadsPadding, "embed, position 0: .* holds other values"),
    ("packing", CountsSlots, "embed, position 0: .* sentence 2 of a packed sequence"),
    ("packing", ReadsItsNeighbourInTraining, "embed, position 0: .* neighbours .* in training"),
    ("packing", Crashes, rf"mix \({re.escape(__file__)}, line \d+\): TypeError"),
    ("cached decoding", ForgetsTheCache, "layer 1, relate, score or weigh_keys, position 1: "),
    ("gradients", LeavesAWeightOut, "weight faulty/slope: no gradient reaches it"),
    ("gradients", TakesTheRootOfZero, "weight faulty/slope: its gradient is not finite"),
    ("bfloat16", RoundsAngles, "layer 1, rotate, position 257: the result changes"),
    ("bfloat16", AlwaysRounds, "embed, position 257: it is not told apart from position 256"),
    ("bfloat16", WidensKeys, "rotate: it turns bfloat16 into float32"),
    ("shift invariance", ClaimsTooMuch, "layer 0, relate, score or weigh_keys, position 1: "),
]


def in_the_decoder(name, scheme):
    locant.register("faulty")(scheme)
    return verdict(name, probes_of("faulty")[-1:])


@pytest.mark.parametrize(("name", "scheme", "where"), FAULTS, ids=[f[1].__name__ for f in FAULTS])
def test_the_fault_is_named(name, scheme, where):
    [fault] = in_the_decoder(name, scheme).faults
    role = "cross-attention" if scheme.serves_cross_attention else "decoder"
    assert re.match(f"{role}, {where}", fault), fault


def test_state_that_is_tied_to_its_row_shows_only_when_beams_change_places():
    assert in_the_decoder("cached decoding", TiesItsStateToTheRow).faults == []


def test_every_property_has_a_planted_fault():
    assert {name for name, *_ in FAULTS} == PROPERTIES.keys()


def test_a_cancelled_bias_and_a_weight_behind_a_zero_are_no_faults():
    class Gated(locant.PositionScheme):
        def setup(self):
            self.gate = self.param("gate", nn.initializers.zeros, ())
            self.bias = self.param("bias", nn.initializers.ones, ())

        def score(self, logits, queries, keys, relation, layer):
            return logits + self.gate * self.bias

    assert in_the_decoder("gradients", Gated) == ("gradients", [], "")


def test_the_command_names_only_what_broke_and_fails(command):
    locant.register("faulty")(ForgetsTheCache)
    status, out, err = command("check", "faulty")
    assert (status, err) == (1, "locant: error: faulty breaks cached decoding, beam search.\n")
    assert re.search(r"packing +ok\ncached decoding +FAILED\n +decoder, layer 1", out)
    assert re.search("shift invariance +skipped: not claimed", out)


@pytest.mark.parametrize(
    ("scheme", "message"), [("rotery", "Did you mean 'rotary'"), ("learned(max_length=4)", "8")]
)
def test_the_command_refuses_what_it_cannot_check(command, scheme, message):
    status, out, err = command("check", scheme)
    assert (status, out) == (2, "") and message in err


@pytest.mark.parametrize(
    ("scheme", "claimed"),
    [("rotary", True), ("shaw+alibi", True), ("shaw+learned", False), ("rotary+shaw", False)],
)
def test_which_sums_claim_shift_invariance(scheme, claimed):
    assert PROPERTIES["shift invariance"].applies(probes_of(scheme)[0]) == claimed
