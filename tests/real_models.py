"""Public models from Hugging Face, each with inputs. The benchmarks use them too."""

import os
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from filelock import FileLock

EXPORTS = Path(os.environ.get("XDG_CACHE_HOME", "~/.cache")).expanduser() / "onnxdbg-tests"


class Unavailable(Exception):
    pass


def alone(name):
    """Keeps two test processes from making the same thing at once."""
    EXPORTS.mkdir(parents=True, exist_ok=True)
    return FileLock(EXPORTS / f"{name}.lock")


def download(repository, file):
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(repository, file))
    except Exception as error:
        raise Unavailable(f"cannot download {repository}: {error}") from error


def import_torch():
    try:
        import onnxscript  # noqa: F401
        import torch
        import transformers
    except ImportError as error:
        raise Unavailable(f"{error.name} is missing: .ci/extras installs it") from error
    return torch, transformers


def export(repository, auto_class, inputs, dynamic_shapes, **options):
    """Exports once with PyTorch's default exporter, and keeps the result."""
    torch, transformers = import_torch()
    folder = EXPORTS / f"{repository.replace('/', '--')}-{torch.__version__}"
    if folder.exists():
        return folder / "model.onnx"
    try:
        model = getattr(transformers, auto_class).from_pretrained(repository, **options).eval()
    except OSError as error:
        raise Unavailable(f"cannot download {repository}: {error}") from error

    class Logits(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, *tensors):
            return self.model(**dict(zip(inputs, tensors, strict=True))).logits

    EXPORTS.mkdir(parents=True, exist_ok=True)
    partial_folder = Path(tempfile.mkdtemp(dir=EXPORTS))
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            Logits().eval(),
            tuple(torch.from_numpy(array) for array in inputs.values()),
            partial_folder / "model.onnx",
            input_names=list(inputs),
            output_names=["logits"],
            dynamic_shapes=((dynamic_shapes,) * len(inputs),) if dynamic_shapes else None,
            verbose=False,
        )
    partial_folder.rename(folder)
    return folder / "model.onnx"


def tokens(batch, length, vocabulary):
    ids = np.random.default_rng(0).integers(1000, vocabulary, (batch, length))
    mask = np.ones_like(ids)
    mask[-1, -length // 4 :] = 0
    return {"input_ids": ids, "attention_mask": mask}


def minilm(file="model.onnx"):
    inputs = tokens(2, 128, 30000)
    inputs["token_type_ids"] = np.zeros_like(inputs["input_ids"])
    return download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}"), inputs


def piper():
    path = download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    return path, {
        "input": np.random.default_rng(0).integers(1, 100, (1, 63)),
        "input_lengths": np.array([63]),
        "scales": np.array([0.667, 1, 0.8], np.float32),
    }


def kokoro():
    return download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"), {
        "input_ids": np.array([[0, 50, 83, 54, 156, 57, 0]]),
        "style": np.random.default_rng(0).normal(0, 0.1, (1, 256)).astype(np.float32),
        "speed": np.ones(1, np.float32),
    }


def resnet50():
    image = np.random.default_rng(0).standard_normal((1, 3, 224, 224)).astype(np.float32)
    inputs = {"pixel_values": image}
    return export("microsoft/resnet-50", "AutoModelForImageClassification", inputs, None), inputs


def distilgpt2():
    inputs = tokens(2, 32, 50000)
    shapes = {0: "batch", 1: "sequence"}
    options = {"use_cache": False, "attn_implementation": "eager"}
    return export(
        "distilbert/distilgpt2", "AutoModelForCausalLM", inputs, shapes, **options
    ), inputs


MODELS = {
    "minilm": minilm,
    "minilm_int8": partial(minilm, "model_quantized.onnx"),
    "piper": piper,
    "kokoro": kokoro,
    "resnet50": resnet50,
    "distilgpt2": distilgpt2,
}
