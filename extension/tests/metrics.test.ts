import assert from "node:assert/strict";
import { test } from "node:test";
import { interpolateViridis } from "d3-scale-chromatic";
import { colouring, Figures, measure, providerSwatch, STATUSES, UNKNOWN } from "../src/metrics";
import { BODY, check, groupOf, iteration, LOOP, MAIN, report, step } from "./support";

const NOTHING = { steps: [], done: 0, report: null, checks: [] };
const statusOf = (figures?: Figures) => STATUSES[figures?.status ?? 0].label;
const having = (facts: Partial<Figures>) => Object.assign(new Figures(), facts);

function errorScale(errors: number[]) {
  const shown = errors.map((own) => having({ own }));
  const { colour, text, ends } = colouring("own error", shown, null);
  return { colours: shown.map(colour), texts: shown.map(text), ends };
}

test("the scale is logarithmic between the least and the largest value on show", () => {
  const { colours, ends } = errorScale([1e-6, 1e-5, 1e-3]);
  assert.deepEqual(colours, [0, 1 / 3, 1].map(interpolateViridis));
  assert.deepEqual(ends, ["1.0e-6", "1.0e-3"]);
});

test("the scale spans one decade at least, and nine at most", () => {
  assert.deepEqual(errorScale([0.9, 1]).ends, ["0.1", "1"]);
  assert.deepEqual(errorScale([1e-30, 1]).ends, ["1.0e-9", "1"]);
  assert.equal(errorScale([1e-30, 1]).colours[0], interpolateViridis(0));
});

test("zero and infinity take the ends of the scale without stretching it", () => {
  const { colours, texts, ends } = errorScale([0, 0.01, 1, Number.MAX_VALUE]);
  assert.deepEqual(colours, [0, 0, 1, 1].map(interpolateViridis));
  assert.deepEqual(texts, ["0", "0.01", "1", "∞"]);
  assert.deepEqual(ends, ["0.01", "1"]);
});

test("the legend does not call the colour of an infinite error zero", () => {
  const { colours, ends } = errorScale([0, Number.MAX_VALUE]);
  assert.deepEqual(colours, [0, 1].map(interpolateViridis));
  assert.deepEqual(ends, ["0", "∞"]);
});

test("a box that was not measured gets no colour, and gives no legend", () => {
  const { colour, text, ends } = colouring("time", [UNKNOWN], null);
  assert.deepEqual([colour(UNKNOWN), text(UNKNOWN), ends], [null, null, null]);
});

test("the CPU keeps its own colour, whichever other providers ran", () => {
  const [cpu, cuda] = ["CPUExecutionProvider", "CUDAExecutionProvider"];
  const both = report({ providers: { [cpu]: 1, [cuda]: 9 } });
  const { colour, text } = colouring("provider", [], both);

  assert.equal(colour(having({ providers: [cpu] })), providerSwatch(cpu, null).colour);
  assert.notEqual(colour(having({ providers: [cuda] })), providerSwatch(cpu, null).colour);
  assert.equal(text(having({ providers: [cuda] })), "CUDA");
  assert.equal(text(having({ providers: [cuda, cpu] })), "several");
});

test("a group has the worst error and status of its nodes, and the sum of their costs", () => {
  const checks = [check(0, { own: 1e-7 }), check(3, { own: 0.5, verdict: "differ" })];
  const steps = [step(0), step(1), step(3)];
  const { boxes } = measure(MAIN, "", { ...NOTHING, steps, done: 3, checks });
  const brief = (node: string) => {
    const figures = boxes.get(groupOf(node));
    return [statusOf(figures), figures?.own, figures?.seconds];
  };

  assert.deepEqual(brief("/layer.0/attention/Add"), ["agrees", 1e-7, 2]);
  assert.deepEqual(brief("/layer.0/Add"), ["fault", 0.5, 3]);
  assert.equal(boxes.has(groupOf("/layer.1/Add")), false);
});

test("a group with an unchecked node does not show as agreeing", () => {
  const checks = [check(0), check(1, { verdict: "unchecked" })];
  const { boxes } = measure(MAIN, "", { ...NOTHING, checks });
  assert.equal(statusOf(boxes.get(groupOf("/layer.0/Add"))), "unchecked");
});

test("after going back, the steps ahead of the cursor show as not run", () => {
  const steps = [step(0, { shapes: { a0: "2×12" } }), step(1, { shapes: { s0: "2×12" } })];
  const { nodes, computed } = measure(MAIN, "", { ...NOTHING, steps, done: 1 });
  assert.deepEqual([nodes.get(0), nodes.get(1)].map(statusOf), ["run", "not run"]);
  assert.deepEqual([...computed], ["a0"]);
});

test("a NaN marks its own iteration and the loop, and no other iteration", () => {
  const steps = [step(1, iteration(0)), step(1, { ...iteration(1), nonfinite: true })];
  const known = { ...NOTHING, steps, done: 2 };
  assert.equal(statusOf(measure(BODY, iteration(0).frame, known).nodes.get(1)), "run");
  assert.equal(statusOf(measure(BODY, iteration(1).frame, known).nodes.get(1)), "NaN or Inf");
  assert.equal(statusOf(measure(MAIN, "", known).nodes.get(LOOP)), "NaN or Inf");
});

test("the sizes of the given inputs replace the symbols in declared shapes", () => {
  const level = { label: "", graph: "", frame: "", node: null, passed: 0, shapes: { x: "2×12" } };
  const { shapes } = measure(MAIN, "", { ...NOTHING, level });
  assert.deepEqual([shapes.get("a0"), shapes.get("a1")], ["2×12", "2×seque…"]);
});
