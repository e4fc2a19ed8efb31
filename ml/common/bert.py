"""Text encoder inference. BERT and RoBERTa run in int8 without transformers, a slow import."""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from safetensors.torch import load_file
from tokenizers import Tokenizer
from torch import Tensor
from torch.nn.functional import gelu, layer_norm, scaled_dot_product_attention
lazy from transformers import AutoModel

from ml.common.arrays import Floats, Ints
from ml.common.batching import batch_by_length
from ml.common.device import map_on_cores
from ml.common.int8 import Layer, create_inference_linear
from ml.errors import UserError

type WeightAndBias = tuple[Tensor, Tensor]

_TOKENS_PER_BATCH = 256


class EncoderBody(Protocol):
    """Maps [texts, length] token ids and their mask to [texts, length, hidden_size] states."""

    def __call__(self, token_ids: Tensor, mask: Tensor, /) -> Tensor: ...

    def compute_layer_states(self, token_ids: Tensor, mask: Tensor, /) -> Sequence[Tensor]:
        """Return the states after each layer, first to last."""


class TokenizedTexts:
    """The token ids of `texts`, each after `query` in a pair if one is given."""

    def __init__(
        self, tokenizer: Tokenizer, texts: Sequence[str], query: str | None = None
    ) -> None:
        valid_texts = [_replace_surrogates(text) for text in texts]
        encodings = tokenizer.encode_batch_fast(
            valid_texts if query is None else [(_replace_surrogates(query), t) for t in valid_texts]
        )
        self._token_ids = [encoding.ids for encoding in encodings]
        self._segment_ids = [] if query is None else [encoding.type_ids for encoding in encodings]
        self.lengths = np.array([len(token_ids) for token_ids in self._token_ids], np.int64)

    def create_batch(self, rows: Ints) -> tuple[Tensor, Tensor]:
        """Return the padded token ids of `rows` and their attention mask, each [rows, length]."""
        return self._pad_rows(self._token_ids, rows)

    def create_segment_ids(self, rows: Ints) -> Tensor:
        """Return the padded [rows, length] ids that tell a query's tokens from a text's."""
        return self._pad_rows(self._segment_ids, rows)[0]

    def map_batches(self, compute_batch: Callable[[Ints], Tensor]) -> Floats:
        """Run `compute_batch` on rows of similar length, and return its results in text order."""
        batches = [*batch_by_length(np.arange(len(self.lengths)), self.lengths, _TOKENS_PER_BATCH)]
        results = map_on_cores(torch.inference_mode()(compute_batch), batches)
        return torch.cat(results).numpy()[np.argsort(np.concatenate(batches))]

    def _pad_rows(self, sequences: Sequence[list[int]], rows: Ints) -> tuple[Tensor, Tensor]:
        mask = np.arange(self.lengths[rows].max()) < self.lengths[rows, None]
        padded = np.zeros(mask.shape, np.int64)
        padded[mask] = [value for row in rows for value in sequences[row]]
        return torch.from_numpy(padded), torch.from_numpy(mask)


def load_tokenizer(directory: Path, max_tokens: int) -> Tokenizer:
    """Load the tokenizer in `directory`, truncating to `max_tokens` and without padding."""
    tokenizer = Tokenizer.from_file(str(directory / "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(max_tokens)
    tokenizer.encode_special_tokens = True  # Treat a typed "[SEP]" as text.
    return tokenizer


def load_encoder_body(directory: Path) -> EncoderBody:
    """Load the encoder in `directory`: as `Bert` where possible, otherwise through transformers."""
    config = json.loads((directory / "config.json").read_bytes())
    try:
        if (
            config["model_type"] in ("bert", "roberta", "xlm-roberta")
            and config["hidden_act"] == "gelu"
            and not config.get("is_decoder")
        ):
            return Bert(directory / "model.safetensors", config)
        return _TransformersBody(load_transformers_model(directory))
    except (KeyError, ValueError) as error:
        raise UserError(f"The encoder in {directory} is incomplete ({error}).") from None


def load_transformers_model(directory: Path, **options: Any) -> Any:
    """Load a float32 model without running its code: it may come from somebody else's pack.

    Raise ValueError if a weight is missing, which transformers would initialise randomly.
    """
    model, loading_info = AutoModel.from_pretrained(
        directory,
        dtype=torch.float32,
        use_safetensors=True,
        trust_remote_code=False,
        output_loading_info=True,
        **options,
    )
    # The pooler is never used.
    if missing := [key for key in loading_info["missing_keys"] if "pooler" not in key]:
        raise ValueError(f"it has no weight {min(missing)}")
    return model


def pool_mean(states: Tensor, mask: Tensor) -> Tensor:
    """Average [texts, length, hidden_size] `states` over the tokens in `mask`."""
    return (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)


class _TransformersBody:
    """An `EncoderBody` of an architecture that `Bert` does not implement."""

    def __init__(self, model: Any) -> None:
        self._model = model

    def __call__(self, token_ids: Tensor, mask: Tensor) -> Tensor:
        return self.compute_layer_states(token_ids, mask)[-1]

    def compute_layer_states(self, token_ids: Tensor, mask: Tensor) -> Sequence[Tensor]:
        output = self._model(token_ids, attention_mask=mask, output_hidden_states=True)
        return [*output.hidden_states[1:-1], output.last_hidden_state]


class Bert:
    """A BERT or RoBERTa body, from the safetensors file that transformers saves."""

    def __init__(self, path: Path, config: Mapping[str, Any]) -> None:
        self._num_heads, self._epsilon = config["num_attention_heads"], config["layer_norm_eps"]
        # Two memory maps, so that the layers' pages are freed while the word table stays mapped.
        tensors, embedding_tensors = _map_body_tensors(path), _map_body_tensors(path)

        def read_parameters(name: str) -> WeightAndBias:
            weight, bias = (tensors[f"{name}.{part}"] for part in ("weight", "bias"))
            return weight.to(torch.float32, copy=True), bias.to(torch.float32, copy=True)

        def read_layer(name: str) -> tuple[list[Layer], list[WeightAndBias]]:
            qkv = [read_parameters(f"{name}.attention.self.{n}") for n in ("query", "key", "value")]
            dense = ("attention.output", "intermediate", "output")
            linears = [create_inference_linear(*map(torch.cat, zip(*qkv, strict=True)))]
            linears += [
                create_inference_linear(*read_parameters(f"{name}.{n}.dense")) for n in dense
            ]
            return linears, [read_parameters(f"{name}.{n}.LayerNorm") for n in (dense[0], dense[2])]

        self._words, positions, self._segments = (
            embedding_tensors[f"embeddings.{name}_embeddings.weight"]
            for name in ("word", "position", "token_type")
        )
        first_position = 0 if config["model_type"] == "bert" else config["pad_token_id"] + 1
        self._positions = positions[first_position:].float()
        self._embedding_norm = read_parameters("embeddings.LayerNorm")
        self._layers = [
            read_layer(f"encoder.layer.{n}") for n in range(config["num_hidden_layers"])
        ]

    def __call__(self, token_ids: Tensor, mask: Tensor, segment_ids: Tensor | int = 0) -> Tensor:
        return self.compute_layer_states(token_ids, mask, segment_ids)[-1]

    def compute_layer_states(
        self, token_ids: Tensor, mask: Tensor, segment_ids: Tensor | int = 0
    ) -> Sequence[Tensor]:
        states = []
        x = self._words[token_ids] + self._positions[: token_ids.shape[1]]
        x = self._normalize(x.add_(self._segments[segment_ids]), self._embedding_norm).flatten(0, 1)
        attention_bias = torch.where(mask, 0.0, -torch.inf)[:, None, None]
        for (qkv, output, up, down), (attention_norm, mlp_norm) in self._layers:
            # Each is [texts, num_heads, length, head_dim].
            q, k, v = qkv(x).view(*token_ids.shape, 3, self._num_heads, -1).permute(2, 0, 3, 1, 4)
            attended = scaled_dot_product_attention(q, k, v, attention_bias).transpose(1, 2)
            x = self._normalize(output(attended.reshape_as(x)).add_(x), attention_norm)
            x = self._normalize(down(gelu(up(x))).add_(x), mlp_norm)
            states.append(x.unflatten(0, token_ids.shape))
        return states

    def _normalize(self, x: Tensor, parameters: WeightAndBias) -> Tensor:
        return layer_norm(x, x.shape[-1:], *parameters, self._epsilon)


def _map_body_tensors(path: Path) -> dict[str, Tensor]:
    return {n.removeprefix("bert.").removeprefix("roberta."): t for n, t in load_file(path).items()}


def _replace_surrogates(text: str) -> str:
    return text.encode(errors="replace").decode()
