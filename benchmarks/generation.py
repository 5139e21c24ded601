"""SmolLM2 from onnxruntime-genai's builder: what must be found, and what 32 turns cost."""

import argparse
import os
import tempfile
from functools import partial
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime

import onnxdbg
from benchmarks.language_models import (
    PROMPT,
    optimised_minilm,
    smollm2,
    smollm2_folder,
    with_window,
)
from benchmarks.timing import in_turn, print_head, print_row

TURNS = 32


def first_turn(dtype=np.float32):
    empty = np.zeros((1, 3, 0, 64), dtype)
    cache = {f"past_key_values.{n}.{half}": empty for n in range(30) for half in ("key", "value")}
    return {**PROMPT, "attention_mask": np.ones_like(PROMPT["input_ids"]), **cache}


def generate_plainly(path, turns=TURNS, dtype=np.float32):
    """Loads the model in onnxruntime, and gives the tokens that it chooses."""
    session, feeds, tokens = onnxruntime.InferenceSession(path), first_turn(dtype), []
    pasts = [name for name in feeds if name.startswith("past")]
    outputs = ["logits", *(name.replace("past_key_values", "present") for name in pasts)]
    for _ in range(turns):
        length = feeds["attention_mask"].shape[1]
        feeds["position_ids"] = np.arange(length)[None, -feeds["input_ids"].shape[1] :]
        logits, *cache = session.run(outputs, {i.name: feeds[i.name] for i in session.get_inputs()})
        tokens.append(int(logits[0, -1].argmax()))
        feeds = dict(zip(pasts, cache, strict=True))
        feeds["input_ids"] = np.array([tokens[-1:]])
        feeds["attention_mask"] = np.ones((1, length + 1), np.int64)
    return tokens


def healthy(_):
    print_head("Model", "Inputs", "Nodes", "Compared", "Findings")
    models = {f"SmolLM2, {kind}": (smollm2(kind), first_turn()) for kind in ("fp32", "int4")}
    for name, (path, given) in (models | {"MiniLM, optimised": optimised_minilm()}).items():
        for label, inputs in (("given", given), ("generated", None)):
            report = onnxdbg.diagnose(path, inputs)
            report.raise_if_failed(min_checked=0.99)
            counts = report.to_dict()["counts"]
            print_row(name, label, sum(counts.values()), counts["agree"], len(report.findings))


def window(_):
    path = smollm2("fp32")
    print(report := onnxdbg.compare_models(path, with_window(path, 12, 8), PROMPT, generate=12))
    (finding,) = report.findings
    assert [node.name for node in finding.nodes] == ["/model/layers.12/attn/GroupQueryAttention"]
    assert finding.turn == 4  # which reads the ninth token


def float16(_):
    print(report := onnxdbg.diagnose(smollm2("fp16"), PROMPT, generate=4))
    assert [finding.turn for finding in report.findings] == [1]
    print(repair := report.repair())
    assert repair.report.ok
    assert not repair.options
    with tempfile.TemporaryDirectory() as folder:
        repair.save(path := Path(folder, "repaired.onnx"))
        assert generate_plainly(path, 8, np.float16) == generate_plainly(smollm2("fp32"), 8)


def int4(_):
    paths = smollm2("fp32"), smollm2("int4")
    print(report := onnxdbg.compare_models(*paths, PROMPT, generate=16))
    same = np.equal(*(generate_plainly(path, 16) for path in paths))
    assert report.to_dict()["generation"]["departs_at"] == same.argmin()


def module(_):
    import torch
    from transformers import AutoModelForCausalLM

    baseline = AutoModelForCausalLM.from_pretrained(smollm2_folder(), dtype=torch.float32)
    print(report := onnxdbg.compare_models(baseline, smollm2("fp32"), PROMPT, generate=8))
    assert report.ok
    assert report.to_dict()["generation"]["departs_at"] is None


def speed(rounds):
    print_head("Model", "diagnose", "Plain generation", f"generate={TURNS}", "Against their sum")
    for kind in ("fp32", "int4"):
        path = smollm2(kind)
        jobs = {
            "once": partial(onnxdbg.diagnose, path, first_turn()),
            "plain": partial(generate_plainly, path),
            "turns": lambda path=path: onnxdbg.diagnose(
                path, PROMPT, generate=TURNS
            ).raise_if_failed(),
        }
        once, plain, turns = in_turn(jobs, rounds).values()
        print_row(kind, once, plain, turns, turns / (once + plain))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (healthy, window, float16, int4, module, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    for name in args.parts or parts:
        parts[name](args.rounds)
        print()
