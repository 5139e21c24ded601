"""compare_models with a PyTorch module as the baseline: real models, healthy and changed."""

import re
import time
import warnings
from functools import partial

import numpy as np
import onnxruntime

import onnxdbg
from benchmarks.timing import in_turn, print_head, print_row
from tests import real_models


def pretrained(auto_class, repository, **options):
    _, transformers = real_models.import_torch()
    return getattr(transformers, auto_class).from_pretrained(repository, **options).eval()


def exported(name, module, inputs, output, dynamo):
    """Through a wrapper, as people export such models. The file is kept."""
    torch, _ = real_models.import_torch()
    exporter = "default" if dynamo else "older"
    path = real_models.EXPORTS / f"{name}-{exporter}-{torch.__version__}" / "model.onnx"

    class OneOutput(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = module

        def forward(self, *tensors):
            return self.model(**dict(zip(inputs, tensors, strict=True)))[output]

    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        tensors = tuple(map(torch.from_numpy, inputs.values()))
        names = {"input_names": list(inputs), "output_names": [output]}
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                OneOutput().eval(), tensors, path, dynamo=dynamo, verbose=False, **names
            )
    return f"{name}, {exporter} exporter", module, path, inputs


def minilm():
    module = pretrained("AutoModel", "sentence-transformers/all-MiniLM-L6-v2")
    yield "MiniLM, published file", module, *real_models.minilm()


def resnet50():
    module = pretrained("AutoModelForImageClassification", "microsoft/resnet-50")
    inputs = {"pixel_values": normal(1, 3, 224, 224)}
    return (exported("ResNet-50", module, inputs, "logits", dynamo) for dynamo in (False, True))


def distilgpt2():
    module = pretrained("AutoModelForCausalLM", "distilbert/distilgpt2", use_cache=False)
    inputs = real_models.tokens(2, 32, 50000)
    return (exported("DistilGPT-2", module, inputs, "logits", dynamo) for dynamo in (False, True))


def whisper():
    module = pretrained("AutoModel", "openai/whisper-tiny").encoder
    inputs, output = {"input_features": normal(1, 80, 3000)}, "last_hidden_state"
    return (exported("Whisper", module, inputs, output, dynamo) for dynamo in (False, True))


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape).astype(np.float32)


# Each model, with the submodules that are changed after the export, one at a time.
CHANGED = {
    minilm: ["encoder.layer.3.attention.self.key", "encoder.layer.1.output.LayerNorm"],
    resnet50: [
        "resnet.encoder.stages.1.layers.2.layer.1.convolution",
        "resnet.encoder.stages.2.layers.0.shortcut.normalization",
    ],
    distilgpt2: ["transformer.h.2.attn.c_attn", "transformer.h.4"],
    whisper: ["layers.2.fc1"],
}


def timed(module, path, inputs):
    started = time.perf_counter()
    found = onnxdbg.compare_models(module, path, inputs, progress=False)
    return found, time.perf_counter() - started


def aligned(found):
    return next(m[1] for note in found.notes if (m := re.search(r"layers \((\d+%)\)", note)))


def with_change(module, path, inputs, name):
    """Each of the submodule's parameters is moved by 1% of its typical size."""
    torch, _ = real_models.import_torch()
    part = module.get_submodule(name)
    before = {key: tensor.clone() for key, tensor in part.state_dict().items()}
    noise = torch.Generator().manual_seed(0)
    for weight in (parameter.data for parameter in part.parameters()):
        weight += 0.01 * weight.abs().mean() * torch.randn(weight.shape, generator=noise)
    found, seconds = timed(module, path, inputs)
    part.load_state_dict(before)
    return found, seconds


def by_hand(module, path, inputs):
    torch, _ = real_models.import_torch()
    with torch.no_grad():
        module(**{name: torch.from_numpy(array) for name, array in inputs.items()})
    onnxruntime.InferenceSession(path).run(None, inputs)


def report(models, rounds):
    print_head("Model", "Changed after export", "Findings at", "Layers aligned", "Seconds")
    for model, names in CHANGED.items():
        for label, *case in model() if model.__name__ in (*models, "whisper") else ():
            for name in (None, *names):
                found, seconds = with_change(*case, name) if name else timed(*case)
                at = [finding.source and finding.source.module for finding in found.findings]
                print_row(label, name or "nothing", at or "none", aligned(found), seconds)
                assert at == ([name] if name else []), found

    print()
    print_head("MiniLM", "Seconds", "Against one eager run, and one load and run in onnxruntime")
    ((_, *case),) = minilm()
    times = in_turn({"ours": partial(timed, *case), "peer": partial(by_hand, *case)}, rounds)
    print_row("compare_models", times["ours"], times["ours"] / times["peer"])
