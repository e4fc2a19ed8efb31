"""A generator's weights: a pinned base or random values, and what training changed."""

from dataclasses import asdict, dataclass, field
from functools import cache, cached_property, lru_cache
from hashlib import sha256
from pathlib import Path
from typing import Any, Self
from weakref import WeakValueDictionary

import torch
from safetensors.torch import load_file, save, save_file
from torch import Tensor, nn
from torch.nn.functional import linear

from ml.common.device import select_device, select_training_dtype, suppress_gpu_error, trim_heap
from ml.common.hub import compute_fingerprint, fetch_model, get_revision
from ml.common.int8 import Layer, Linear, get_max_weight, select_int8_engine
from ml.errors import UserError
from ml.generator.cache import prune_directory
from ml.generator.manifest import GeneratorManifest, normalize_base_name
from ml.generator.quantization import QuantizedTransformer, create_quantized_layers
from ml.generator.tokenizer import DialogueTokenizer
from ml.generator.transformer import MATRICES, Transformer, TransformerConfig, WeightReader
from ml.generator.weights import PretrainedWeights, create_random_weights

LORA_RANK = 16

_WEIGHTS_FILE = "decoder.safetensors"
# Skipping the backward pass of the lowest blocks gains more than tuning them does.
_FROZEN_BLOCK_FRACTION = 0.4
_MAX_WEIGHT_CACHE_BYTES = 3 * 2**30
_FORMAT_1_CONFIG_NAMES = {
    "vocabulary": "vocab_size",
    "width": "hidden_size",
    "hidden": "intermediate_size",
    "layers": "num_layers",
    "heads": "num_heads",
    "key_heads": "num_kv_heads",
    "rope_base": "rope_theta",
}

# The float weights of each base that a transformer still uses, by fingerprint and device.
_shared_readers: WeakValueDictionary[tuple[str, torch.device], WeightReader] = WeakValueDictionary()


class LoraLinear(nn.Module):
    """Computes with `weight + up @ down`, of which only `up` and `down` are trained."""

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        output_size, input_size = weight.shape
        self.weight = nn.Parameter(weight, requires_grad=False)
        self.down = nn.Parameter(torch.randn(LORA_RANK, input_size) * input_size**-0.5)
        self.up = nn.Parameter(torch.zeros(output_size, LORA_RANK))

    def forward(self, x: Tensor) -> Tensor:
        return _apply_lora(x, self.weight, self.down, self.up)


@dataclass
class Checkpoint:
    """`read_initial_weight` gives the weights before training, and `trained` what changed."""

    manifest: GeneratorManifest
    config: TransformerConfig
    tokenizer: DialogueTokenizer
    read_initial_weight: WeightReader
    trained: dict[str, Tensor] = field(default_factory=dict)

    @classmethod
    def from_base(cls, base: str, revision: str | None = None) -> Self:
        """Open the pretrained model `base`, with nothing trained."""
        directory = fetch_model(base, revision=revision).resolve()
        fingerprint = compute_fingerprint(directory)
        weights, tokenizer = _open_base(directory, fingerprint)
        manifest = GeneratorManifest(
            base=normalize_base_name(base),
            revision=get_revision(directory),
            fingerprint=fingerprint,
            config=asdict(weights.config),
        )
        return cls(manifest, weights.config, tokenizer, weights)

    @classmethod
    def from_scratch(cls, config: TransformerConfig, tokenizer: DialogueTokenizer) -> Self:
        manifest = GeneratorManifest(base=None, config=asdict(config))
        return cls(manifest, config, tokenizer, create_random_weights(config))

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Load a saved generator. Raise unless its base and every trained tensor still match."""
        manifest = GeneratorManifest.load(directory)
        manifest.check_base_resolved()
        if manifest.base:
            checkpoint = cls.from_base(manifest.base, manifest.revision)
        else:
            checkpoint = cls.from_scratch(
                _parse_config(manifest.config), DialogueTokenizer.load(directory)
            )
        checkpoint.manifest.tokens_read = manifest.tokens_read
        checkpoint.trained = load_file(directory / _WEIGHTS_FILE)
        if (
            manifest.fingerprint not in (None, checkpoint.manifest.fingerprint)
            or _list_dimensions(_parse_config(manifest.config))
            != _list_dimensions(checkpoint.config)
            or not checkpoint._has_expected_tensors()
        ):
            raise UserError(
                f"The generator in {directory} was trained on other weights than "
                f"{manifest.base or 'its configuration'} has now. Run `whosaidit train` again.",
                public_message="The characters of that show need to be trained again.",
            )
        return checkpoint

    def save(self, directory: Path) -> None:
        self.manifest.save(directory)
        save_file(self.trained, directory / _WEIGHTS_FILE)
        if self.manifest.base is None:
            self.tokenizer.save(directory)

    @cached_property
    def parameter_count(self) -> int:
        config = self.config
        attention_size = 2 * (config.num_heads + config.num_kv_heads) * config.head_dim
        row_count = config.num_layers * (attention_size + 3 * config.intermediate_size)
        return (row_count + config.vocab_size) * config.hidden_size

    def compute_cache_key(self) -> str:
        """Identify the weights that keys and values depend on: all but the output layer's."""
        inner = {name: w for name, w in self.trained.items() if name not in ("gain", "bias")}
        return sha256(f"{self.manifest.fingerprint}".encode() + save(inner)).hexdigest()

    def create_inference_transformer(self, cache_directory: Path | None = None) -> Transformer:
        """Create the transformer for serving: on a GPU if that loads it, otherwise on the CPU."""
        is_on_gpu = any(
            fingerprint == self.manifest.fingerprint and device.type != "cpu"
            for fingerprint, device in _shared_readers
        )
        if (device := select_device(0 if is_on_gpu else self.parameter_count)).type != "cpu":
            with suppress_gpu_error(lambda: True):
                return self.create_float_transformer(device)
        return self.create_cpu_transformer(cache_directory)

    def create_cpu_transformer(self, cache_directory: Path | None) -> Transformer:
        """Create an int8 transformer where that is supported, and otherwise a float one.

        A base's int8 weights are kept under `cache_directory`.
        """
        if not select_int8_engine():
            return self.create_float_transformer(torch.device("cpu"))
        if isinstance(self.read_initial_weight, PretrainedWeights):
            name = f"{self.manifest.fingerprint}-{get_max_weight()}"
            directory = cache_directory and cache_directory / "weights" / name
            layers = _load_shared_layers(self.read_initial_weight, directory)
        else:
            layers = create_quantized_layers(self.config, self._read_weight, None)
        transformer = QuantizedTransformer(self.config, self._read_weight, layers, self.trained)
        return transformer.requires_grad_(False)

    def create_float_transformer(self, device: torch.device) -> Transformer:
        """Create a float transformer for inference on `device`.

        Shows that have one base share its matrices, so adapters run beside them, unmerged.
        """
        dtype = torch.float32 if device.type == "cpu" else select_training_dtype(device)
        # cuDNN's attention builds a plan for each shape, and every decoding step has a new one.
        torch.backends.cuda.enable_cudnn_sdp(False)
        fingerprint = self.manifest.fingerprint
        source = self.read_initial_weight if fingerprint else self._read_weight
        read_matrix: WeightReader = cache(lambda name: source(name).to(device, dtype))
        if fingerprint:
            read_matrix = _shared_readers.setdefault((fingerprint, device), read_matrix)

        def read_weight(name: str) -> Tensor:
            return read_matrix(name) if name in ("embedding", "head") else self._read_weight(name)

        def create_layer(name: str) -> Layer:
            # Each closure references `read_matrix`, which keeps it in `_shared_readers`.
            read_matrix(name)  # Load it now, not during the first reply.
            prefix = name.removesuffix(".weight")
            if f"{prefix}.up" not in self.trained:
                return lambda x: linear(x.to(dtype), read_matrix(name))
            down, up = (self.trained[f"{prefix}.{p}"].to(device, dtype) for p in ("down", "up"))
            return lambda x: _apply_lora(x, read_matrix(name), down, up)

        return Transformer(self.config, read_weight, create_layer).requires_grad_(False).to(device)

    def create_trainable_transformer(self, device: torch.device) -> Transformer:
        """Create a transformer to train: LoRA and the output layer of a base, or every weight."""
        if self.manifest.base is None:
            return Transformer(self.config, self._read_weight).to(device)
        dtype = select_training_dtype(device)
        transformer = Transformer(
            self.config, self._read_weight, lambda name: Linear(self._read_weight(name).to(dtype))
        ).requires_grad_(False)
        for parameter in (transformer.embedding, transformer.head):
            if parameter is not None:
                parameter.data = parameter.to(dtype)
        transformer.gain.requires_grad = transformer.bias.requires_grad = True
        for block in transformer.blocks[self._first_adapted_block :]:
            for name, layer in block.named_children():
                setattr(block, name, LoraLinear(layer.get_parameter("weight")))
        transformer.load_state_dict(self.trained, strict=False)  # `load` checked the names.
        return transformer.to(device)

    @property
    def _first_adapted_block(self) -> int:
        return int(self.config.num_layers * _FROZEN_BLOCK_FRACTION)

    def _read_weight(self, name: str) -> Tensor:
        if name in self.trained:
            return self.trained[name].to(torch.float32, copy=True)
        return self.read_initial_weight(name)

    def _has_expected_tensors(self) -> bool:
        """Return whether `trained` has exactly the tensors that one kind of training saves."""
        names = {"gain", "bias"}
        if self.manifest.base is None:
            blocks, parts, names = range(self.config.num_layers), ["weight"], {*names, "embedding"}
        elif self.trained.keys() <= {"bias"}:
            return True
        else:
            blocks, parts = range(self._first_adapted_block, self.config.num_layers), ["up", "down"]
        names |= {f"blocks.{i}.{m}.{part}" for i in blocks for m in MATRICES for part in parts}
        return self.trained.keys() == names and len(self.trained["gain"]) == self.config.hidden_size


def _apply_lora(x: Tensor, weight: Tensor, down: Tensor, up: Tensor) -> Tensor:
    x = x.to(weight.dtype)
    y = x @ weight.T
    return y.addmm_(x @ down.T.to(x.dtype), up.T.to(y.dtype))


def _parse_config(saved: dict[str, Any]) -> TransformerConfig:
    fields = {_FORMAT_1_CONFIG_NAMES.get(name, name): value for name, value in saved.items()}
    fields.setdefault("head_dim", fields["hidden_size"] // fields["num_heads"])
    return TransformerConfig(**fields)


def _list_dimensions(config: TransformerConfig) -> list[int]:
    attention = [config.num_heads, config.num_kv_heads, config.head_dim]
    return [config.vocab_size, config.hidden_size, config.intermediate_size, *attention]


@lru_cache(maxsize=2)
def _open_base(directory: Path, fingerprint: str) -> tuple[PretrainedWeights, DialogueTokenizer]:
    """Open a base once for all shows. `fingerprint` only keys the cache."""
    return PretrainedWeights(directory), DialogueTokenizer.load(directory)


@lru_cache(maxsize=2)
def _load_shared_layers(weights: PretrainedWeights, directory: Path | None) -> dict[str, Layer]:
    layers = create_quantized_layers(weights.config, weights, directory)
    trim_heap()
    if directory:
        prune_directory(directory.parent, _MAX_WEIGHT_CACHE_BYTES, keep=directory)
    return layers
