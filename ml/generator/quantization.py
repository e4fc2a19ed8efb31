"""The transformer in int8, as it is served on a CPU.

Int8 needs the few outlier channels of its inputs mixed with the others. Norms and sums are
invariant to rotation, so the hidden states stay rotated from the first block to the last, and the
matrices are transformed to match (QuaRot, Ashkboos et al. 2024). Only `down` and the output head
rotate their input at run time.
"""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from ml.common.device import ThreadLimiter
from ml.common.filesystem import DiskFullError, replace_file
from ml.common.int8 import (
    Layer,
    QuantizedWeight,
    apply_hadamard,
    create_int8_linear,
    create_rotated_int8_linear,
    normalize_rows,
    quantize_weight_in_place,
)
from ml.generator.transformer import (
    MATRICES,
    KVCache,
    Transformer,
    TransformerConfig,
    WeightReader,
)


class QuantizedTransformer(Transformer):
    """Computes what `Transformer` does, to within rounding.

    `layers` come from `create_quantized_layers`, and shows that have one base share them. A show's
    LoRA `adapters` therefore run beside the layers, unmerged.
    """

    def __init__(
        self,
        config: TransformerConfig,
        read_weight: WeightReader,
        layers: Mapping[str, Layer],
        adapters: Mapping[str, Tensor],
    ) -> None:
        def create_layer(name: str) -> Layer:
            prefix, base_layer = name.removesuffix(".weight"), layers[name]
            if f"{prefix}.up" not in adapters:
                return base_layer
            down = _rotate_inputs(config, name, adapters[f"{prefix}.down"].float()).T
            up = _rotate_outputs_in_place(config, name, adapters[f"{prefix}.up"].float().clone()).T
            if _get_matrix_name(name) == "down":  # This layer's input arrives unrotated.
                down = apply_hadamard(down.T).T
            return lambda x: base_layer(x).addmm_(x @ down, up)

        super().__init__(config, read_weight, create_layer, lambda x: normalize_rows(x)[0])
        self._head, self._thread_limiter = layers["head"], ThreadLimiter()

    def compute_logits(self, states: Tensor, token_ids: Tensor | slice = slice(None)) -> Tensor:
        logits = self._head(states.flatten(0, -2)).add_(self.bias)
        return logits[:, token_ids].unflatten(0, states.shape[:-1])

    def _apply_blocks(self, x: Tensor, rotations: Tensor, cache: KVCache | None) -> Tensor:
        x = apply_hadamard(x)
        for block in self._thread_limiter.iterate_steps(self.blocks):
            x = block.forward(x, rotations, cache)
        return apply_hadamard(x)


def create_quantized_layers(
    config: TransformerConfig, read_weight: WeightReader, cache_directory: Path | None
) -> dict[str, Layer]:
    """Create every int8 layer, by matrix name. `cache_directory` keeps the quantized weights."""

    def quantize_matrix(name: str) -> QuantizedWeight:
        if name == "head":
            head = read_weight("embedding" if config.tied_embeddings else "head")
            chunks = [
                quantize_weight_in_place(apply_hadamard(rows.float())) for rows in head.split(8192)
            ]
            return QuantizedWeight(*map(torch.cat, zip(*chunks, strict=True)))
        rotated = _rotate_inputs(config, name, read_weight(name))
        return quantize_weight_in_place(
            _rotate_outputs_in_place(config, name, rotated).contiguous()
        )

    def create_layer(name: str) -> Layer:
        if cache_directory is None:
            weight = quantize_matrix(name)
        else:
            weight = _load_cached(
                cache_directory / f"{name}.safetensors", lambda: quantize_matrix(name)
            )
        rotates_input = name == "head" or _get_matrix_name(name) == "down"
        return (create_rotated_int8_linear if rotates_input else create_int8_linear)(weight)

    names = [f"blocks.{i}.{matrix}.weight" for i in range(config.num_layers) for matrix in MATRICES]
    # Packing a matrix for the kernel is most of the loading time, and uses one thread.
    with ThreadPoolExecutor(min(4, torch.get_num_threads())) as pool:
        return dict(zip(["head", *names], pool.map(create_layer, ["head", *names]), strict=True))


def _load_cached(path: Path, compute_weight: Callable[[], QuantizedWeight]) -> QuantizedWeight:
    with suppress(OSError, SafetensorError, TypeError):
        return QuantizedWeight(**load_file(path))
    weight = compute_weight()
    with suppress(OSError, DiskFullError):  # Without the cache, loading is only slower.
        path.parent.mkdir(parents=True, exist_ok=True)
        replace_file(path, save(weight._asdict()))
    return weight


def _get_matrix_name(name: str) -> str:
    return name.split(".")[2]


def _rotate_inputs(config: TransformerConfig, name: str, weight: Tensor) -> Tensor:
    """Return `weight` transformed to take the rotated input of the layer `name`."""
    match _get_matrix_name(name):
        case "down":
            return apply_hadamard(weight)
        case "out":
            return apply_hadamard(weight, config.head_dim)
    return apply_hadamard(weight).mul_(config.hidden_size**0.5)  # The norm omits this factor.


def _rotate_outputs_in_place(config: TransformerConfig, name: str, weight: Tensor) -> Tensor:
    """Return `weight` transformed to give the rotated output of the layer `name`. Overwrites it."""
    match _get_matrix_name(name):
        case "down" | "out":
            return apply_hadamard(weight.T).T
        case "qkv":
            values = weight[-config.num_kv_heads * config.head_dim :].T
            values.copy_(apply_hadamard(values, config.head_dim))
    return weight
