"""The named set `multi30k`: image captions in English, German and French.

Made by Elliott, Frank, Sima'an and Specia (2016) and Elliott et al. (2017). It states no licence,
so it is fetched from its publisher and not shipped.
"""

from pathlib import Path

from locant.data.corpora.sources import downloaded
from locant.data.corpus import Corpus
from locant.data.formats.sides import Side
from locant.errors import unknown

_COMMIT = "a3d2e0d26b56f3846f66a952536ffed4e401d05a"
URL = f"https://raw.githubusercontent.com/multi30k/dataset/{_COMMIT}/data/task1"
_STEMS = {
    "train": "train",
    "val": "val",
    "dev": "val",
    "test": "test_2016_flickr",
    "test_2016_flickr": "test_2016_flickr",
}
SHA256 = {
    "test_2016_flickr.de.gz": "9204244e408ccb38d2a55cfcd344df15005fc42a07a6e55ca6c52b6ababb8cc8",
    "test_2016_flickr.en.gz": "611d361c6334bc7246101d48097c13cf5c4413c5befc793cc629934359d532d9",
    "test_2016_flickr.fr.gz": "6d326e188d259fb1d04ac19eae3af956559b3a0b93d7635e56c90987c40c8b90",
    "train.de.gz": "726e39b2fa9eb9ffb6dc763fb35a179f80fae06ffc5d28b6ace5faa883de28a6",
    "train.en.gz": "d79cfa999dd4c51d2cb42499b6796d5a882c3a8a961923c25a898c90f8bbd56f",
    "train.fr.gz": "622e75069e9f4c577425c4f277116ce66e63a2401c0a2312d90073cb12379a3c",
    "val.de.gz": "f0cba2f995189cf5770f29a8a9a537a3ad3f51657ad873405082ff6863a5e75a",
    "val.en.gz": "14f7d25ddd868909a9213e361768460edcacdd6ab9d1e77b92560dc10c10dc28",
    "val.fr.gz": "ca3106f1a72390591d25f6c45cb4cd39dec4cd3f123e099748a3ce5256c160e9",
}
# The lower-cased, tokenised form, on which papers score.
TOKENISED_SHA256 = {
    "test_2016_flickr.de": "c6a33d39d48f9f510de147651316cd9d918e09ad0219df734a2f16b6baccacc4",
    "test_2016_flickr.en": "5b7f32627cf99eced828311b955dae9800bb52bc8b91cf8b6526829e605b29d2",
    "train.de": "cb5a23529b65ec2061f1dc446192a9c37382b63cc75f81a0be59d34894b3a505",
    "train.en": "08925f8e0572bcd5a006702fc5fe20e2d77c6917d4eebd576fc20de6693c2119",
    "val.de": "97232bd273eceb7207f689527386a97e4be2616b18ada47576bdaf96c8ae1f00",
    "val.en": "46573ce391ae227f1c72f873392436a20ef18e0a6d518098cfbd70b77c8572ec",
}


def find(split: str, source_lang: str, target_lang: str) -> Corpus:
    paths = [_file(split, source_lang), _file(split, target_lang)]
    return Corpus.of_files(paths, [Side("source", source_lang), Side("target", target_lang)])


def _file(split: str, language: str) -> Path:
    splits = [*_STEMS, *(f"{name}.tok" for name in _STEMS)]
    if split not in splits:
        raise unknown("split of multi30k", split, splits)
    stem = _STEMS[split.removesuffix(".tok")]
    if split.endswith(".tok"):
        name = remote = f"tok/{stem}.lc.norm.tok.{language}"
        sha256, languages = TOKENISED_SHA256.get(f"{stem}.{language}"), ["de", "en"]
    else:
        name = f"{stem}.{language}.gz"
        remote, sha256, languages = f"raw/{name}", SHA256.get(name), ["de", "en", "fr"]
    if sha256 is None:
        raise unknown(f"language of multi30k:{split}", language, languages)
    return downloaded(f"multi30k/{name}", f"{URL}/{remote}", sha256)
