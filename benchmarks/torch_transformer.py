"""The peer: torch.nn.Transformer with a config's sizes, on length-sorted batches."""

import warnings
from collections.abc import Callable
from itertools import cycle, islice

import numpy as np
import torch
from torch import nn

from locant.config.schema import Config
from locant.data.dataset import Dataset
from locant.data.packing import Sentences
from locant.data.vocabulary import BOS, PAD


class Translation(nn.Module):
    """Tied and scaled embeddings, sinusoids, and dropout only where locant has it."""

    def __init__(self, config: Config, vocab_size: int) -> None:
        super().__init__()
        model = config.model
        self.embedding = nn.Embedding(vocab_size, model.d_model)
        nn.init.normal_(self.embedding.weight, std=model.d_model**-0.5)
        self.dropout = nn.Dropout(model.dropout)
        with warnings.catch_warnings(action="ignore"):  # about a fast path for inference
            self.transformer = nn.Transformer(
                model.d_model,
                model.heads,
                model.encoder_layers,
                model.decoder_layers,
                model.d_ff,
                model.dropout,
                batch_first=True,
                norm_first=model.norm_placement == "pre",
            )
        if model.norm_placement == "post":
            self.transformer.encoder.norm = self.transformer.decoder.norm = None
        for module in self.transformer.modules():
            if isinstance(module, nn.MultiheadAttention):
                module.dropout = model.attention_dropout
            if isinstance(module, nn.TransformerEncoderLayer | nn.TransformerDecoderLayer):
                module.dropout.p = model.activation_dropout
        frequencies = 10000 ** (-torch.arange(0, model.d_model, 2) / model.d_model)
        angles = torch.arange(config.data.max_length)[:, None] * frequencies
        self.register_buffer("sinusoids", torch.stack([angles.sin(), angles.cos()], -1).flatten(1))

    def embed(self, tokens: torch.Tensor) -> torch.Tensor:
        scaled = self.embedding(tokens) * self.embedding.embedding_dim**0.5
        return self.dropout(scaled + self.sinusoids[: tokens.shape[1]])

    def forward(self, source: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        """The decoder's output. The causal mask alone hides the target's padding."""
        shifted = nn.functional.pad(target[:, :-1], (1, 0), value=BOS)
        return self.transformer(
            self.embed(source),
            self.embed(shifted),
            tgt_mask=nn.Transformer.generate_square_subsequent_mask(target.shape[1], target.device),
            tgt_is_causal=True,
            src_key_padding_mask=source == PAD,
            memory_key_padding_mask=source == PAD,
        )


def sorted_batches(data: Dataset, slots: int) -> list[list[int]]:
    """Sorted over the whole corpus, which leaves the least padding, and then shuffled."""
    source, target = np.diff(data.train[0].offsets), np.diff(data.train[1].offsets)
    batches: list[list[int]] = [[]]
    for pair in np.lexsort((source, target)):
        if (len(batches[-1]) + 1) * target[pair] > slots:
            batches.append([])
        batches[-1].append(pair)
    return [batches[i] for i in np.random.default_rng(0).permutation(len(batches))]


def padded(side: Sentences, pairs: list[int]) -> torch.Tensor:
    starts, lengths = side.offsets[pairs], side.lengths(np.array(pairs))
    places = np.arange(lengths.max())
    tokens = side.tokens.take(starts[:, None] + places, mode="clip")
    return torch.tensor(np.where(places < lengths[:, None], tokens, PAD)).long()


def torch_steps(config: Config, data: Dataset, compiled: bool) -> tuple[int, Callable[[int], int]]:
    """On a GPU, if there is one. It uses autocast wherever locant would use bfloat16."""
    torch.manual_seed(config.seed)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model, train = Translation(config, len(data.vocabulary)).to(device), config.train
    half = config.model.dtype == "bfloat16" or (config.model.dtype, device) == ("auto", "cuda")
    betas = train.adam_beta1, train.adam_beta2
    adam = torch.optim.Adam(model.parameters(), 1e-4, betas, train.adam_epsilon, fused=True)
    batches = cycle(sorted_batches(data, config.batch_rows * config.data.max_length))

    def loss_of(hidden: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
        logits = hidden @ model.embedding.weight.T
        return nn.functional.cross_entropy(logits, wanted, label_smoothing=train.label_smoothing)

    if compiled:  # layer by layer, so that equal layers share their code
        for layer in [*model.transformer.encoder.layers, *model.transformer.decoder.layers]:
            layer.compile(dynamic=True)
        loss_of = torch.compile(loss_of, dynamic=True)

    def steps(count: int) -> int:
        tokens = 0
        for pairs in islice(batches, count):
            inputs = [padded(data.train[0], pairs), padded(data.train[1], pairs)]
            inputs.append((inputs[1] != PAD).flatten().nonzero()[:, 0])
            source, target, real = (x.to(device, non_blocking=True) for x in inputs)
            with torch.autocast(device, torch.bfloat16, enabled=half):
                loss = loss_of(model(source, target).flatten(0, 1)[real], target.flatten()[real])
            adam.zero_grad()
            loss.backward()
            adam.step()
            tokens += len(real)
        loss.item()
        return tokens

    return sum(p.numel() for p in model.parameters()), steps
