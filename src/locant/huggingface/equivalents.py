"""A decoder in the form that transformers has, with other weights that give the same logits."""

import numpy as np

from locant.config.keys import freeze
from locant.config.schema import Config
from locant.huggingface.rotary import scheme_text
from locant.huggingface.weight_map import Tensors
from locant.positions.parser import parse


def in_their_form(config: Config, weights: Tensors) -> tuple[Config, Tensors]:
    return _with_split_pairs(*_without_embedding_scale(config, weights))


def _without_embedding_scale(config: Config, weights: Tensors) -> tuple[Config, Tensors]:
    """The table takes the scale in. If it also gives the logits, the last norm takes it out."""
    if not config.model.scale_embeddings:
        return config, weights
    scale = config.model.d_model**0.5
    changed = {"embedding": weights["embedding"] * scale}
    if config.model.tie_embeddings:
        changed |= {k: x / scale for k, x in weights.items() if k.startswith("decoder/norm/")}
    return freeze(config, {"model.scale_embeddings": False}), weights | changed


def _with_split_pairs(config: Config, weights: Tensors) -> tuple[Config, Tensors]:
    """Reordering the features of queries and keys alike changes no product. NTK is another base."""
    c, (term, *others) = config.model, parse(config.model.positions)
    if term.name != "rotary" or others or not all(term.pattern):
        return config, weights
    options, d_k = term.settings, c.key_width
    width = d_k if options["proportional"] else int(options["fraction"] * d_k)
    if options["scaling"] == "ntk" and width > 2:
        base = options["base"] * options["factor"] ** (width / (width - 2))
        options |= {"scaling": "interpolation", "factor": 1, "base": base}
    if options["scaling"] == "longrope" and not options["short_factors"]:
        options["short_factors"] = [1.0] * (width // 2)
    if options["layout"] == "interleaved":
        in_head = np.r_[0:width:2, 1:width:2, width:d_k]
        turned = (d_k * np.arange(c.heads + c.shared_heads)[:, None] + in_head).ravel()
        weights = dict(weights)
        for name, x in weights.items():
            if "/query_key_value/" in name:
                weights[name] = x[..., np.r_[turned, len(turned) : x.shape[-1]]]
            elif name.endswith(("/query_norm/scale", "/key_norm/scale")):
                weights[name] = x[in_head]
    scheme = scheme_text("rotary", options | {"layout": "split"})
    return freeze(config, {"model.positions": scheme}), weights
