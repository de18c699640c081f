"""The search that the decoding settings describe."""

from locant.config.schema import DecodeConfig
from locant.data.vocabulary import EOS
from locant.decoding.beam import BeamSearch
from locant.decoding.greedy import GreedySearch
from locant.decoding.sampling import Sampling
from locant.decoding.search import Search
from locant.errors import InputError


def search_for(
    settings: DecodeConfig, n_best: int = 1, eos_ids: tuple[int, ...] = (EOS,)
) -> Search:
    """The search that the decoding settings describe. Each of `eos_ids` ends an output."""
    if settings.sample:
        options = settings.seed, settings.temperature, settings.top_k, settings.top_p
        return Sampling(n_best, *options, eos_ids=eos_ids)
    if n_best > settings.beam:
        raise InputError(
            f"a beam of {settings.beam} cannot give the {n_best} best. Pass --beam {n_best}."
        )
    if settings.beam == 1:
        return GreedySearch(eos_ids=eos_ids)
    search = BeamSearch.of(settings.beam, settings.alpha, settings.length_penalty, n_best)
    return search.replace(eos_ids=eos_ids)
