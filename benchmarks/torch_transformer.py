"""The peer: torch.nn.Transformer with a config's sizes, eager, on length-sorted batches."""

import warnings
from collections.abc import Iterator

import numpy as np
import torch
from torch import nn

from locant.config.schema import Config
from locant.data.packing import Sentences
from locant.data.prepare import Prepared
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
        for module in self.transformer.modules():
            if isinstance(module, nn.MultiheadAttention):
                module.dropout = model.attention_dropout
            if isinstance(module, nn.TransformerEncoderLayer | nn.TransformerDecoderLayer):
                module.dropout.p = model.activation_dropout
        frequencies = 10000 ** (-torch.arange(0, model.d_model, 2) / model.d_model)
        angles = torch.arange(config.data.max_length)[:, None] * frequencies
        self.sinusoids = torch.stack([angles.sin(), angles.cos()], -1).flatten(1)

    def embed(self, tokens: torch.Tensor) -> torch.Tensor:
        scaled = self.embedding(tokens) * self.embedding.embedding_dim**0.5
        return self.dropout(scaled + self.sinusoids[: tokens.shape[1]])

    def forward(self, source: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        """Logits of the real target tokens. The causal mask alone hides the target's padding."""
        shifted = nn.functional.pad(target[:, :-1], (1, 0), value=BOS)
        hidden = self.transformer(
            self.embed(source),
            self.embed(shifted),
            tgt_mask=nn.Transformer.generate_square_subsequent_mask(target.shape[1]),
            tgt_is_causal=True,
            src_key_padding_mask=source == PAD,
            memory_key_padding_mask=source == PAD,
        )
        return hidden[target != PAD] @ self.embedding.weight.T


def sorted_batches(data: Prepared, slots: int) -> list[list[int]]:
    """Sorted over the whole corpus, which leaves the least padding, and then shuffled."""
    source, target = np.diff(data.source.offsets), np.diff(data.target.offsets)
    batches: list[list[int]] = [[]]
    for pair in np.lexsort((source, target)):
        if (len(batches[-1]) + 1) * target[pair] > slots:
            batches.append([])
        batches[-1].append(pair)
    return [batches[i] for i in np.random.default_rng(0).permutation(len(batches))]


def padded(side: Sentences, pairs: list[int]) -> torch.Tensor:
    rows = [torch.tensor(side.tokens[side.offsets[i] : side.offsets[i + 1]]) for i in pairs]
    return nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=PAD).long()


def torch_steps(config: Config, data: Prepared) -> tuple[int, Iterator[int]]:
    torch.manual_seed(config.seed)
    model, train = Translation(config, len(data.vocabulary)), config.train
    betas = train.adam_beta1, train.adam_beta2
    adam = torch.optim.Adam(model.parameters(), 1e-4, betas, train.adam_epsilon, fused=True)
    batches = sorted_batches(data, config.batch_rows * config.data.max_length)

    def steps() -> Iterator[int]:
        while True:
            for pairs in batches:
                source, target = padded(data.source, pairs), padded(data.target, pairs)
                wanted = target[target != PAD]
                loss = nn.functional.cross_entropy(
                    model(source, target), wanted, label_smoothing=train.label_smoothing
                )
                adam.zero_grad()
                loss.backward()
                adam.step()
                yield len(wanted)

    return sum(p.numel() for p in model.parameters()), steps()
