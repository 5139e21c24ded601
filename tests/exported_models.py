"""Sequence models, exported once from PyTorch and kept with their inputs and PyTorch's outputs."""

import tempfile
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tests.real_models import EXPORTS, Unavailable, import_torch


class Exported(NamedTuple):
    path: Path
    inputs: dict[str, np.ndarray]
    expected: list[np.ndarray]


def exported(name):
    torch, transformers = import_torch()
    folder = EXPORTS / f"{name}-{torch.__version__}-{transformers.__version__}"
    if not folder.exists():
        EXPORTS.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=EXPORTS) as scratch:
            unfinished = Path(scratch, name)
            unfinished.mkdir()
            with warnings.catch_warnings(action="ignore"), torch.no_grad():
                torch.manual_seed(0)
                _export(torch, unfinished, *RECIPES[name](torch, transformers))
            unfinished.rename(folder)
    with np.load(folder / "inputs.npz") as inputs, np.load(folder / "expected.npz") as expected:
        return Exported(folder / "model.onnx", dict(inputs), list(expected.values()))


def _export(torch, folder, module, inputs, axes, exporter):
    tensors = tuple(inputs.values())
    options = {"dynamo": False, "dynamic_axes": axes}
    if exporter == "default":
        options = {"dynamic_shapes": [axes[name] for name in inputs], "verbose": False}
    torch.onnx.export(
        module.eval(), tensors, folder / "model.onnx", input_names=list(inputs), **options
    )
    np.savez(folder / "inputs.npz", **inputs)
    np.savez(folder / "expected.npz", *module(*tensors))


def _calling(torch, model, function):
    class Calling(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, first, *rest):
            return function(first, *rest)

    return Calling()


def _pretrained(model_class, repository):
    try:
        return model_class.from_pretrained(repository).eval()
    except OSError as error:
        raise Unavailable(f"cannot download {repository}: {error}") from error


def _whisper(transformers):
    """The model, and the features of a rising tone."""
    model = _pretrained(transformers.WhisperForConditionalGeneration, "openai/whisper-tiny")
    seconds = np.arange(32000) / 16000
    tone = 0.3 * np.sin(2 * np.pi * 220 * seconds * (1 + seconds))
    extractor = transformers.WhisperFeatureExtractor()
    return model, extractor(tone, sampling_rate=16000, return_tensors="pt").input_features


def whisper_encoder(torch, transformers):
    model, features = _whisper(transformers)
    encoder = model.model.encoder

    class Encoder(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.encoder = encoder

        def forward(self, features):
            return (self.encoder(features).last_hidden_state,)

    return Encoder(), {"features": features}, {"features": {0: "batch"}}, "default"


def whisper_decoder(torch, transformers):
    """Two more tokens after the four of the prompt, whose keys and values are cached."""
    model, features = _whisper(transformers)
    audio = model.model.encoder(features).last_hidden_state[:, :50]
    prompt = torch.tensor([[50258, 50259, 50359, 50363]])
    past = model(decoder_input_ids=prompt, encoder_outputs=(audio,)).past_key_values

    def flat(cache):
        return [tensor for layer in cache.layers for tensor in (layer.keys, layer.values)]

    def decode(ids, audio, *tensors):
        own = transformers.DynamicCache()
        for layer in range(len(tensors) // 2):
            own.update(*tensors[2 * layer : 2 * layer + 2], layer)
        cache = transformers.EncoderDecoderCache(own, transformers.DynamicCache())
        result = model(decoder_input_ids=ids, encoder_outputs=(audio,), past_key_values=cache)
        return result.logits, *flat(own)

    cached = {f"past.{n}": tensor for n, tensor in enumerate(flat(past.self_attention_cache))}
    inputs = {"input_ids": torch.tensor([[440, 1002]]), "audio": audio, **cached}
    axes = {"input_ids": {1: "tokens"}, "audio": {1: "frames"}}
    axes |= {name: {2: "past"} for name in cached}
    return _calling(torch, model, decode), inputs, axes, "older"


def t5(torch, transformers):
    model = _pretrained(transformers.T5ForConditionalGeneration, "google-t5/t5-small")
    ids = torch.tensor([[13959, 1566, 12, 2968, 10, 37, 629, 1], [21603, 10, 21820, 1, 0, 0, 0, 0]])
    inputs = {
        "input_ids": ids,
        "attention_mask": (ids > 0).long(),
        "decoder_input_ids": torch.tensor([[0, 644, 4598], [0, 21820, 3]]),
    }
    axes = {name: {0: "batch", 1: "target" if "decoder" in name else "source"} for name in inputs}

    def translate(*tensors):
        return (model(**dict(zip(inputs, tensors, strict=True)), use_cache=False).logits,)

    return _calling(torch, model, translate), inputs, axes, "older"


def lstm(torch, transformers):
    """Bidirectional, with two layers, on rows of different lengths."""
    model, rnn = torch.nn.LSTM(16, 32, 2, bidirectional=True), torch.nn.utils.rnn

    def run(x, lengths):
        packed, states = model(rnn.pack_padded_sequence(x, lengths, enforce_sorted=False))
        return rnn.pad_packed_sequence(packed)[0], *states

    inputs = {"x": torch.randn(9, 3, 16), "lengths": torch.tensor([4, 9, 6])}
    axes = {"x": {0: "time", 1: "batch"}, "lengths": {0: "batch"}}
    return _calling(torch, model, run), inputs, axes, "older"


def scripted_loop(torch, transformers):
    class Recurrence(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.cell = torch.nn.Linear(8, 8)

        def forward(self, x):
            state, states = torch.zeros_like(x[0]), []
            for step in range(x.size(0)):
                state = torch.tanh(self.cell(state) + x[step])
                state = state * 0.5 if state.sum() > 0 else state + 0.1
                states.append(state)
            return torch.stack(states), state

    inputs = {"x": torch.randn(6, 2, 8)}
    return torch.jit.script(Recurrence()), inputs, {"x": {0: "time", 1: "batch"}}, "older"


RECIPES = {
    recipe.__name__: recipe
    for recipe in (whisper_encoder, whisper_decoder, t5, lstm, scripted_loop)
}
