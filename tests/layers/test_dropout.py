import flax.linen as nn
import jax
import numpy as np
import pytest

from locant.layers.basic import Dropout
from locant.layers.ops.dropout import keep_mask

SHAPE = (512, 512)
# Five standard errors of a correlation between independent masks.
CHANCE = 5 / 512


def correlation(a, b):
    return abs(np.corrcoef(np.ravel(a), np.ravel(b))[0, 1])


@pytest.mark.parametrize("rate", [0.1, 0.3, 0.9])
def test_the_rate_holds_and_the_mean_is_kept(rate):
    y = np.asarray(Dropout(rate).apply({}, np.ones(SHAPE), rngs={"dropout": jax.random.key(0)}))
    assert abs((y == 0).mean() - rate) < CHANCE * (rate * (1 - rate)) ** 0.5
    np.testing.assert_allclose(np.unique(y), [0, 1 / (1 - rate)], rtol=1e-6)


def test_it_is_off_without_a_key():
    assert (Dropout(0.5).apply({}, np.ones(8)) == 1).all()


@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_no_mask_is_a_shifted_copy_of_itself_or_of_another(rate):
    masks = [np.ravel(keep_mask(jax.random.key(seed), SHAPE, rate)) for seed in (0, 1, 2)]
    spectra = [np.fft.rfft((mask - mask.mean()) / mask.std()) for mask in masks]
    for other in spectra:
        at_every_shift = np.fft.irfft(spectra[0] * other.conj()) / masks[0].size
        # The largest of 262,144 chance correlations is under 6 standard errors.
        assert np.abs(at_every_shift[int(other is spectra[0]) :]).max() < 6 / 512


def test_sites_are_independent():
    class TwoSites(nn.Module):
        @nn.compact
        def __call__(self, x):
            return Dropout(0.3)(x), Dropout(0.3)(x)

    masks = TwoSites().apply({}, np.ones(SHAPE), rngs={"dropout": jax.random.key(0)})
    assert correlation(*masks) < CHANCE
