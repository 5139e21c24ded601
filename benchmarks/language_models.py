"""SmolLM2 as onnxruntime-genai builds it, and MiniLM from the transformer optimiser."""

import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx

from tests.real_models import EXPORTS, Unavailable, download, import_torch, minilm

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
# "The capital of France is"
PROMPT = {"input_ids": np.array([[504, 3575, 282, 4649, 314]])}


def smollm2_folder():
    for file in ("config", "generation_config", "tokenizer", "tokenizer_config"):
        download(SMOLLM2, f"{file}.json")
    return download(SMOLLM2, "model.safetensors").parent


def smollm2(precision):
    """Builds "fp32", "int4" or "fp16" once, and keeps the result."""
    folder = EXPORTS / f"smollm2-{precision}"
    if not folder.exists():
        import_torch()
        if (package := find_spec("onnxruntime_genai")) is None:
            raise Unavailable("the builder is missing: pip install --no-deps onnxruntime-genai")
        builder = Path(package.origin).with_name("models") / "builder.py"
        EXPORTS.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=EXPORTS) as scratch:
            command = [sys.executable, builder, "-i", smollm2_folder(), "-o", "built"]
            command += ["-p", precision, "-e", "cpu", "--extra_options", "hf_token=false"]
            if (done := subprocess.run(command, cwd=scratch, capture_output=True)).returncode:
                raise Unavailable(f"the builder failed: {done.stderr.decode()[-1000:]}")
            Path(scratch, "built").rename(folder)
    return folder / "model.onnx"


def with_window(path, layer, size):
    """A copy beside the model, with `local_window_size` set in one layer."""
    model = onnx.load(path, load_external_data=False)
    node = [node for node in model.graph.node if node.op_type == "GroupQueryAttention"][layer]
    others = [one for one in node.attribute if one.name != "local_window_size"]
    del node.attribute[:]
    node.attribute.extend([*others, onnx.helper.make_attribute("local_window_size", size)])
    onnx.save(model, changed := path.with_name(f"window_of_{size}_in_{layer}.onnx"))
    return changed


def optimised_minilm():
    from onnxruntime.transformers.optimizer import optimize_model

    (source, inputs), path = minilm(), EXPORTS / "minilm-optimised.onnx"
    if not path.exists():
        EXPORTS.mkdir(parents=True, exist_ok=True)
        fused = optimize_model(str(source), "bert", num_heads=12, hidden_size=384, opt_level=0)
        fused.save_model_to_file(str(path))
    return path, inputs
