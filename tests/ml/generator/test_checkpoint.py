"""Loading weights strictly, sharing a base, and the int8 cache on disk."""

import json
import shutil
import weakref

import pytest
import torch
from safetensors.torch import load_file, save_file

from ml.errors import UserError
from ml.generator import quantization
from ml.generator.checkpoint import Checkpoint
from ml.generator.trainer import copy_trainable_weights
from ml.generator.training import is_resumable
from tests.tiny_base import write_tiny_base


@pytest.fixture
def base(tmp_path, monkeypatch):
    monkeypatch.setenv("WHOSAIDIT_DEVICE", "cpu")
    return write_tiny_base(tmp_path / "base")


@pytest.fixture
def saved_directory(base, tmp_path):
    """A saved generator with adapters on `base`."""
    checkpoint = Checkpoint.from_base(str(base))
    transformer = checkpoint.create_trainable_transformer(torch.device("cpu"))
    checkpoint.trained = copy_trainable_weights(transformer)
    (directory := tmp_path / "saved").mkdir()
    checkpoint.save(directory)
    return directory


@pytest.fixture
def quantized_matrices(monkeypatch):
    """A list that grows by one for each matrix that is quantized."""
    shapes, quantize_weight_in_place = [], quantization.quantize_weight_in_place
    monkeypatch.setattr(
        quantization,
        "quantize_weight_in_place",
        lambda w: shapes.append(w.shape) or quantize_weight_in_place(w),
    )
    return shapes


def edit_tensors(path, changes):
    """Replace the tensors that `changes` names, and delete those that it maps to None."""
    tensors = load_file(path) | changes
    save_file({name: w.clone() for name, w in tensors.items() if w is not None}, path)


def compute_logits(base, cache_directory):
    transformer = Checkpoint.from_base(str(base)).create_inference_transformer(cache_directory)
    return transformer.compute_logits(transformer(torch.arange(12)[None]))


def test_changed_base_is_refused(base, saved_directory):
    assert is_resumable(saved_directory, str(base))
    write_tiny_base(base, seed=1)
    with pytest.raises(UserError, match="trained on other weights") as error:
        Checkpoint.load(saved_directory)
    assert str(base) not in error.value.public_message
    assert not is_resumable(saved_directory, str(base))


def test_base_of_other_shape_is_refused_without_fingerprint(base, saved_directory):
    path = saved_directory / "decoder.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"fingerprint": None}))
    assert Checkpoint.load(saved_directory).trained
    write_tiny_base(base, intermediate_size=128)
    with pytest.raises(UserError, match="trained on other weights"):
        Checkpoint.load(saved_directory)


@pytest.mark.parametrize(
    "changes",
    [{"blocks.1.qkv.up": None}, {"blocks.9.qkv.up": torch.ones(1)}, {"gain": torch.ones(3)}],
)
def test_mismatched_trained_tensor_is_refused(saved_directory, changes):
    edit_tensors(saved_directory / "decoder.safetensors", changes)
    with pytest.raises(UserError, match="trained on other weights"):
        Checkpoint.load(saved_directory)


@pytest.mark.parametrize(
    ("name", "tensor"),
    [
        ("model.layers.1.mlp.up_proj.weight", None),
        ("model.layers.2.mlp.up_proj.weight", torch.ones(96, 64)),
        ("model.layers.0.self_attn.q_proj.bias", torch.ones(64)),
        ("model.layers.0.self_attn.k_proj.weight", torch.ones(64, 64)),
    ],
)
def test_mismatched_base_tensor_is_refused(base, name, tensor):
    edit_tensors(base / "model.safetensors", {name: tensor})
    with pytest.raises(UserError, match=name):
        Checkpoint.from_base(str(base))


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ({"model_type": "gpt2"}, "model_type is gpt2"),
        ({"attention_bias": True}, "attention_bias"),
        ({"rope_scaling": {"rope_type": "yarn"}}, "rope_type is yarn"),
    ],
)
def test_unsupported_architecture_is_refused(tmp_path, overrides, cause):
    with pytest.raises(UserError, match=cause):
        Checkpoint.from_base(str(write_tiny_base(tmp_path, **overrides)))


def test_generators_share_one_base(base, saved_directory, tmp_path, quantized_matrices):
    first = Checkpoint.from_base(str(base)).create_inference_transformer()
    assert quantized_matrices
    quantized_matrices.clear()
    second = Checkpoint.load(saved_directory).create_inference_transformer()
    assert not quantized_matrices
    assert first.embedding.data_ptr() == second.embedding.data_ptr()


def test_float_transformers_share_one_base_until_the_last_is_deleted(base, saved_directory):
    adapted, untrained = Checkpoint.load(saved_directory), Checkpoint.from_base(str(base))
    read_names, read_weight = [], adapted.read_initial_weight
    untrained.read_initial_weight = lambda name: read_names.append(name) or read_weight(name)
    cpu = torch.device("cpu")

    first = adapted.create_float_transformer(cpu)
    second = untrained.create_float_transformer(cpu)
    assert read_names == ["gain", "bias"]
    reference = weakref.ref(first)
    del first, second
    assert reference() is None
    untrained.create_float_transformer(cpu)
    assert "blocks.1.down.weight" in read_names


def test_base_on_gpu_needs_no_more_memory(base, saved_directory, monkeypatch):
    counts = []
    monkeypatch.setattr(
        "ml.generator.checkpoint.select_device", lambda n: counts.append(n) or torch.device("meta")
    )
    checkpoints = Checkpoint.from_base(str(base)), Checkpoint.load(saved_directory)
    transformers = [checkpoint.create_inference_transformer() for checkpoint in checkpoints]
    assert [transformer.device.type for transformer in transformers] == ["meta", "meta"]
    assert counts == [checkpoints[0].parameter_count, 0]


def test_float_transformer_disables_cudnn_attention(base):
    torch.backends.cuda.enable_cudnn_sdp(True)
    Checkpoint.from_base(str(base)).create_float_transformer(torch.device("meta"))
    assert not torch.backends.cuda.cudnn_sdp_enabled()


def test_int8_cache_is_reused_and_repaired(base, tmp_path, quantized_matrices):
    cache_directory = tmp_path / "cache"
    expected = compute_logits(base, cache_directory)
    paths = sorted(cache_directory.rglob("*.safetensors"))
    assert len(paths) == len(quantized_matrices) > 4

    def count_quantized_on_load(copy_name):
        quantized_matrices.clear()
        # A copy has the same fingerprint, and is not loaded in this process yet.
        copy = shutil.copytree(base, tmp_path / copy_name)
        assert torch.equal(compute_logits(copy, cache_directory), expected)
        return len(quantized_matrices)

    assert count_quantized_on_load("intact") == 0
    paths[0].write_bytes(paths[0].read_bytes()[:-10])
    paths[1].write_bytes(b"")
    paths[2].unlink()
    edit_tensors(paths[3], {"scales": None})
    assert count_quantized_on_load("damaged") == 4
    assert count_quantized_on_load("repaired") == 0


def test_unwritable_int8_cache_is_ignored(base, tmp_path):
    (tmp_path / "file").touch()
    assert torch.equal(compute_logits(base, tmp_path / "file"), compute_logits(base, None))
