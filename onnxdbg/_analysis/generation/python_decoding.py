"""A Hugging Face module, or any function of the ids, as the baseline of a generation."""

import sys
from typing import Any

import numpy as np

from onnxdbg._analysis.counterparts.eager.baseline import PythonBaseline
from onnxdbg._analysis.generation.prompt import Prompt
from onnxdbg._errors import OnnxDbgError, listed
from onnxdbg._model.inputs import as_array
from onnxdbg._model.values import Array


class PythonDecoding:
    """One that takes `past_key_values` has its own cache. Any other reads the whole text."""

    def __init__(self, baseline: PythonBaseline, prompt: Prompt) -> None:
        if prompt.held:
            raise OnnxDbgError(
                f"The {baseline.name} cannot go on from the graph's cache. Give only the prompt."
            )
        self._baseline, self._prompt = baseline, prompt
        self._cache: Any = None

    def whole_text(self, chosen: Array) -> dict[str, Any]:
        """Its arguments for one pass over the prompt and these tokens."""
        prompt, takes = self._prompt, self._baseline.takes
        feeds = prompt.feeds(chosen, 0, length := prompt.length + chosen.shape[1], {})
        masks = (np.asarray(feeds[name])[:, :length] for name in prompt.masks)
        mask = next(masks, np.ones((len(chosen), length))).astype(np.int64)
        optional: dict[str, Any] = {
            "attention_mask": mask,
            "position_ids": np.maximum(mask.cumsum(-1) - 1, 0),
            "use_cache": False,
            **{name: feeds[name] for name in prompt.decoder.others},
        }
        ids = np.asarray(feeds[prompt.decoder.ids], np.int64)
        return {"input_ids": ids} | {name: one for name, one in optional.items() if takes(name)}

    def logits(self, chosen: Array) -> Array:
        baseline, inputs = self._baseline, self.whole_text(chosen)
        if baseline.module is not None and baseline.takes("past_key_values"):
            return self._with_cache(inputs)
        outputs = baseline.record(inputs).outputs
        name = next((name for name in outputs if "logit" in name), next(iter(outputs), None))
        if name is None or outputs[name].array.ndim not in (2, 3):
            raise OnnxDbgError(
                f"generate needs logits of [batch, tokens, vocabulary] from the {baseline.name}, "
                f"which returns {listed(outputs) or 'no tensor'}."
            )
        logits = outputs[name].array
        return logits[:, -1] if logits.ndim == 3 else logits

    def _with_cache(self, inputs: dict[str, Any]) -> Array:
        torch, module = sys.modules["torch"], self._baseline.module
        if self._cache is not None:
            inputs |= {n: inputs[n][:, -1:] for n in ("input_ids", "position_ids") if n in inputs}
        device = next(module.parameters()).device
        inputs.pop("use_cache", None)
        tensors = {name: torch.tensor(value, device=device) for name, value in inputs.items()}
        modes = {part: part.training for part in module.modules()}
        try:
            with torch.no_grad():
                result = module.eval()(**tensors, past_key_values=self._cache, use_cache=True)
        except Exception as error:
            raise OnnxDbgError(f"The module raised {type(error).__name__}: {error}") from error
        finally:
            for part, training in modes.items():
                part.training = training
        if not (hasattr(result, "logits") and hasattr(result, "past_key_values")):
            raise OnnxDbgError(
                "generate needs a module whose result has logits and past_key_values, as that of "
                "AutoModelForCausalLM does."
            )
        self._cache = result.past_key_values
        return as_array("The module must return logits", result.logits[:, -1])
