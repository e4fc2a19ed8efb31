"""Reuse of a prompt's keys and values from one reply to the next.

A prompt is a chain of segments. Each is computed in its own forward pass and rounded to float16,
whether or not it was cached, so a seed gives the same reply with a warm or a cold cache.
"""

from collections.abc import Sequence
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from cachetools import TTLCache
lazy import torch
lazy from safetensors import SafetensorError
lazy from safetensors.torch import load_file, save

from ml.common.filesystem import DiskFullError, replace_file
from ml.shows.library import Library
from ml.shows.show import Show
lazy from ml.generator.transformer import KVCache, Transformer

_MAX_MEMORY_BYTES = 192 * 2**20
_MAX_DISK_BYTES = 2**30
_CONVERSATION_TTL_SECONDS = 3600

_conversations: TTLCache[str, torch.Tensor] = TTLCache(
    _MAX_MEMORY_BYTES, _CONVERSATION_TTL_SECONDS, getsizeof=lambda entries: entries.nbytes
)


class Segment(NamedTuple):
    """Part of a prompt. Only a `persistent` one, which holds no typed text, is written to disk."""

    tokens: list[int]
    persistent: bool = False


def clear_conversations() -> None:
    """Drop the cached keys and values of every conversation."""
    _conversations.clear()


class PrefixCache:
    """Caches segments for the weights that `model_key` identifies."""

    def __init__(self, transformer: Transformer, model_key: str, directory: Path | None) -> None:
        self._transformer, self._directory = transformer, directory
        self._model_key = f"{model_key} {type(transformer).__name__} {transformer.device.type}"

    def prefill(self, segments: Sequence[Segment], spare_capacity: int) -> KVCache:
        """Return a cache that holds `segments`, with `spare_capacity` more slots."""
        length = sum(len(segment.tokens) for segment in segments)
        cache, key = self._transformer.create_cache(length + spare_capacity), self._model_key
        for segment in (segment for segment in segments if segment.tokens):
            key = sha256(f"{key} {segment.tokens}".encode()).hexdigest()
            path = self._directory / key if self._directory and segment.persistent else None
            entries = _conversations.get(key)
            if entries is None and path:
                entries = _read_entries(path)
            if entries is None:
                self._transformer(torch.tensor([segment.tokens]), cache)
                entries = cache.pop(len(segment.tokens))
                if path:
                    _write_entries(path, entries)
            if not (path and path.exists()) and entries.nbytes <= _MAX_MEMORY_BYTES:
                _conversations[key] = entries
            cache.append(entries)
        return cache


def get_cache_directory(show: Show) -> Path:
    """Return the directory of derived weights, prompts and personas, which all shows share."""
    return Library.from_show(show).home / "cache"


def prune_directory(directory: Path, max_bytes: int, keep: Path) -> None:
    """Delete the least recently modified files past `max_bytes`, except `keep` and its files."""
    with suppress(OSError):  # Another process may be pruning too.
        files = [(path.stat(), path) for path in directory.rglob("[!.]*") if path.is_file()]
        excess = sum(stat.st_size for stat, _ in files) - max_bytes
        for stat, path in sorted(files, key=lambda file: file[0].st_mtime):
            if excess > 0 and not path.is_relative_to(keep):
                path.unlink()
                excess -= stat.st_size


def _read_entries(path: Path) -> torch.Tensor | None:
    try:
        entries = load_file(path)["entries"]
    except OSError, SafetensorError, KeyError:
        return None
    with suppress(OSError):  # The cache may be read-only.
        path.touch()
    return entries


def _write_entries(path: Path, entries: torch.Tensor) -> None:
    with suppress(OSError, DiskFullError):  # `prefill` then keeps the entries in memory.
        path.parent.mkdir(parents=True, exist_ok=True)
        replace_file(path, save({"entries": entries.contiguous()}))
        prune_directory(path.parent, _MAX_DISK_BYTES, keep=path)
