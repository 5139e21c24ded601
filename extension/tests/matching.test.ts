import assert from "node:assert/strict";
import { test } from "node:test";
import { signal } from "@preact/signals";
import { search } from "../src/matching";
import type { Check, StepFacts } from "../src/protocol";
import { BODY, MAIN, step } from "./support";

function found(query: string, steps: StepFacts[] = []): string[] {
  const known = { steps: signal(steps), checks: signal<Check[]>([]) };
  return search(known, [MAIN, BODY], query).map(({ text }) => text);
}

test("every word must match, in any order and any case", () => {
  assert.deepEqual(found(" SOFTMAX  layer.1 "), ["/layer.1/attention/Softmax"]);
  assert.deepEqual(found("softmax mlp"), []);
  assert.deepEqual(found("  "), []);
});

test("a node is found by its operator or its address, also in a body", () => {
  assert.deepEqual(found("sigmoid"), ["squash"]);
  assert.deepEqual(found("#14/body/#0"), ["keep"]);
});

test("a value finds its producer, and an input of the model its readers", () => {
  assert.deepEqual(found("m0"), ["/layer.0/attention/Mul · m0"]);
  assert.deepEqual(found("mask"), [
    "/layer.0/attention/Add · mask",
    "/layer.1/attention/Add · mask",
  ]);
});

test("a whole match comes before a part of a name", () => {
  assert.equal(found("y")[0], "repeat · y");
  assert.ok(found("y").length > 1);
});

test("a shape is found however it is typed", () => {
  const steps = [step(0, { shapes: { a0: "2×12" } })];
  for (const query of ["2x12", "2×12", "2 * 12", "[2, 12]", "(2, 12)", "float32[2, 12]"]) {
    assert.deepEqual(found(query, steps), ["/layer.0/attention/Add · 2×12"], query);
  }
  assert.deepEqual(found("2x1", steps), []);
});

test("a whole shape comes before a part of a weight's shape", () => {
  assert.deepEqual(found("1x12", [step(7, { shapes: { a1: "1×12" } })]), [
    "/layer.1/attention/Add · 1×12",
    "/layer.0/mlp/Sub · 3×1×12",
  ]);
});

test("a lone number is a shape only in brackets", () => {
  const steps = [step(0, { shapes: { a0: "77" } })];
  assert.deepEqual(found("(77,)", steps), ["/layer.0/attention/Add · 77"]);
  assert.deepEqual(found("77", steps), []);
});
