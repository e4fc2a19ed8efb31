"""A Llama-style transformer: rotary positions, grouped-query attention and a gated MLP.

Shapes: B rows, T tokens a row, N = B * T, S cached tokens, W hidden size, H query heads,
K key-value heads, D head dimension, V vocabulary size. Parameter names are a stored format.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout, embedding, pad, rms_norm, silu
from torch.nn.functional import scaled_dot_product_attention as attention

from ml.common.int8 import Layer, Linear

type WeightReader = Callable[[str], Tensor]
"""Returns a tensor by name. Reading one at a time keeps a float copy of the model out of memory."""

type LayerFactory = Callable[[str], Layer]
"""Returns a linear layer by the name of its matrix."""

MATRICES = ("qkv", "out", "gate_up", "down")
SHARED = -1
"""The set of all sequences. A set is an int64 with a bit for each of up to 63 sequences."""


@dataclass(frozen=True)
class TransformerConfig:
    """`rope_scaling` is Llama 3's: factor, low and high frequency factors, and original length."""

    vocab_size: int
    hidden_size: int
    intermediate_size: int
    num_layers: int
    num_heads: int
    num_kv_heads: int
    head_dim: int
    rope_theta: float = 10_000.0
    rope_scaling: tuple[float, float, float, float] | None = None
    norm_epsilon: float = 1e-5
    qk_norm: bool = False
    tied_embeddings: bool = True
    dropout: float = 0.0


class KVCache:
    """The keys and values of a shared prompt and of several sequences that continue it.

    Tokens are stored in arrival order, each with the set of sequences that it belongs to. A token
    attends to those that belong to all of its own sequences.
    """

    def __init__(
        self, config: TransformerConfig, capacity: int, device: torch.device, dtype: torch.dtype
    ) -> None:
        self._head_counts = [config.num_heads, 2 * config.num_kv_heads]
        shape = config.num_layers, 1, 2 * config.num_kv_heads, capacity, config.head_dim
        self._store = torch.empty(shape, device=device, dtype=dtype)
        self._sequence_sets = torch.full([capacity], SHARED)
        self.length = 0

    def allocate(self, sequence_sets: Tensor) -> Tensor:
        """Reserve slots for N tokens with `sequence_sets`, and return their positions."""
        start, self.length = self.length, self.length + len(sequence_sets)
        self._sequence_sets[start : self.length] = sequence_sets
        owners = self._sequence_sets[: self.length]
        visible = (sequence_sets[:, None] & ~owners == 0).tril_(start)  # N S
        self._mask = torch.where(visible, 0.0, -torch.inf).to(self._store)
        stored = self._store[..., : self.length, :]
        self._new_slots = stored[..., start:, :].unbind()
        self._keys, self._values = (half.unbind() for half in stored.chunk(2, dim=2))
        return visible.sum(1) - 1

    def attend(self, layer: int, qkv: Tensor) -> Tensor:
        """Store the keys and values of `qkv` (1 N H+2K D), and return the attention: N H*D."""
        queries, keys_and_values = qkv.transpose(1, 2).split_with_sizes(self._head_counts, 1)
        self._new_slots[layer].copy_(keys_and_values)
        keys, values = self._keys[layer], self._values[layer]
        attended = attention(queries.type_as(keys), keys, values, self._mask, enable_gqa=True)
        return attended.transpose(1, 2).reshape(qkv.shape[1], -1)

    def append(self, entries: Tensor) -> None:
        """Add the shared keys and values that `pop` returned."""
        start, self.length = self.length, self.length + entries.shape[-2]
        self._store[..., start : self.length, :] = entries
        self._sequence_sets[start : self.length] = SHARED

    def pop(self, count: int) -> Tensor:
        """Remove the last `count` tokens, and return their keys and values in float16."""
        self.length -= count
        entries = self._store[..., self.length : self.length + count, :]
        return entries.to("cpu", torch.float16, copy=True)


class Block(nn.Module):
    """Attention, then an MLP. The gains of the two norms are folded into the matrices."""

    qkv: Layer
    out: Layer
    gate_up: Layer
    down: Layer

    def __init__(
        self,
        config: TransformerConfig,
        index: int,
        read_weight: WeightReader,
        create_layer: LayerFactory,
        normalize: Layer,
    ) -> None:
        super().__init__()
        self.config, self.index, self._normalize = config, index, normalize
        for matrix in MATRICES:
            setattr(self, matrix, create_layer(f"blocks.{index}.{matrix}.weight"))
        gain = read_weight(f"blocks.{index}.qk_gain") if config.qk_norm else None  # H+K D
        self.register_buffer("qk_gain", gain, persistent=False)

    def forward(self, x: Tensor, rotations: Tensor, cache: KVCache | None) -> Tensor:
        """N W to N W."""
        qkv = self.qkv(self._normalize(x))
        qkv = _apply_rotary_embedding(self._normalize_heads(qkv), rotations)
        attended = cache.attend(self.index, qkv) if cache else self._attend(qkv, len(rotations))
        x = x + self._apply_dropout(self.out(attended))
        gate, up = self.gate_up(self._normalize(x)).chunk(2, 1)
        return x + self._apply_dropout(self.down(silu(gate) * up))

    def _normalize_heads(self, qkv: Tensor) -> Tensor:
        """Apply Qwen3's RMS norm to each query and key head, if the model has one."""
        if not self.config.qk_norm:
            return qkv
        config, gain = self.config, self.get_buffer("qk_gain")
        heads = qkv.view(len(qkv), -1, config.head_dim)
        normalized = rms_norm(heads[:, : len(gain)], [config.head_dim], eps=config.norm_epsilon)
        return torch.cat([(normalized * gain).type_as(qkv), heads[:, len(gain) :]], 1).flatten(1)

    def _attend(self, qkv: Tensor, length: int) -> Tensor:
        head_counts = [self.config.num_heads, self.config.num_kv_heads, self.config.num_kv_heads]
        parts = qkv.view(-1, length, *qkv.shape[2:]).split(head_counts, 2)
        attended = _compute_causal_attention(*(part.transpose(1, 2) for part in parts))
        return attended.transpose(1, 2).reshape(qkv.shape[1], -1)

    def _apply_dropout(self, x: Tensor) -> Tensor:
        return dropout(x, self.config.dropout) if self.training and self.config.dropout else x


class Transformer(nn.Module):
    """Maps tokens to hidden states, and hidden states to logits."""

    def __init__(
        self,
        config: TransformerConfig,
        read_weight: WeightReader,
        create_layer: LayerFactory | None = None,
        normalize: Layer | None = None,
    ) -> None:
        super().__init__()
        self.config = config
        self._normalize = partial(
            rms_norm, normalized_shape=[config.hidden_size], eps=config.norm_epsilon
        )
        self.embedding = nn.Parameter(read_weight("embedding"))  # V W
        tied = config.tied_embeddings
        self.head = None if tied else nn.Parameter(read_weight("head"))  # V W
        self.gain = nn.Parameter(read_weight("gain"))  # W
        self.bias = nn.Parameter(read_weight("bias"))  # V
        create_layer = create_layer or (lambda name: Linear(read_weight(name)))
        self.blocks = nn.ModuleList(
            Block(config, index, read_weight, create_layer, normalize or self._normalize)
            for index in range(config.num_layers)
        )
        self._frequencies = compute_rope_frequencies(config)
        self.eval()

    @property
    def device(self) -> torch.device:
        return self.gain.device

    def create_cache(self, capacity: int) -> KVCache:
        """Create an empty cache for `capacity` tokens. Half precision is slow on a CPU."""
        dtype = torch.float32 if self.device.type == "cpu" else self.embedding.dtype
        return KVCache(self.config, capacity, self.device, dtype)

    def forward(
        self, tokens: Tensor, cache: KVCache | None = None, sequence_sets: Tensor | None = None
    ) -> Tensor:
        """B T tokens to B T W states. With a `cache` B is 1, and tokens are shared by default."""
        row_count, length = tokens.shape
        if cache is None:
            positions = torch.arange(length)
        else:
            shared = torch.full([length], SHARED)
            positions = cache.allocate(shared if sequence_sets is None else sequence_sets)
        angles = positions[:, None, None] * self._frequencies
        rotations = torch.complex(angles.cos(), angles.sin()).to(self.device)  # T H+2K D/2
        x = embedding(tokens.flatten().to(self.device), self.embedding).float()
        x = self._apply_blocks(x, rotations, cache)
        return (self._normalize(x) * self.gain).view(row_count, length, -1)

    def compute_logits(self, states: Tensor, token_ids: Tensor | slice = slice(None)) -> Tensor:
        """Return the logit of each next token, or only of `token_ids`."""
        head = (self.embedding if self.head is None else self.head)[token_ids]
        return (states.to(head.dtype) @ head.T).float() + self.bias[token_ids]

    def _apply_blocks(self, x: Tensor, rotations: Tensor, cache: KVCache | None) -> Tensor:
        for block in self.blocks:
            x = block.forward(x, rotations, cache)  # Module.__call__ costs as much as an operator.
        return x


def compute_rope_frequencies(config: TransformerConfig) -> Tensor:
    """Return the angle per position of each pair of channels: H+2K D/2, with zeros for values."""
    frequencies = config.rope_theta ** -(torch.arange(0, config.head_dim, 2) / config.head_dim)
    if config.rope_scaling:
        factor, low, high, original_length = config.rope_scaling
        cycles = frequencies * original_length / (2 * math.pi)
        frequencies = (frequencies / factor).lerp(
            frequencies, ((cycles - low) / (high - low)).clip(0, 1)
        )
    rotated_heads = frequencies.expand(config.num_heads + config.num_kv_heads, -1)
    return pad(rotated_heads, (0, 0, 0, config.num_kv_heads))


def _apply_rotary_embedding(qkv: Tensor, rotations: Tensor) -> Tensor:
    """N (H+2K)*D to 1 N H+2K D."""
    pairs = torch.view_as_complex(qkv.float().view(-1, *rotations.shape, 2))
    rotated = torch.view_as_real(pairs * rotations)
    return rotated.view(1, qkv.shape[0], rotations.shape[1], -1).type_as(qkv)


def _compute_causal_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """B H T D with B K T D. On short rows, torch's fused kernel trains at half this speed."""
    _, num_heads, length, head_dim = q.shape
    future = q.new_full((length, length), -torch.inf).triu_(1).repeat(num_heads // k.shape[1], 1)
    k, v = k.flatten(0, 1), v.flatten(0, 1)
    scores = torch.baddbmm(future, q.reshape(len(k), -1, head_dim), k.mT, alpha=head_dim**-0.5)
    return scores.softmax(-1).bmm(v).view(q.shape)
