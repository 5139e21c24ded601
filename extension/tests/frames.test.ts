import assert from "node:assert/strict";
import { test } from "node:test";
import {
  callerOf,
  executionAddress,
  frameLabels,
  frameNear,
  framesTo,
  indexInFrame,
  indexWithin,
  iterationOf,
} from "../src/frames";

const INNER = "#4/body[7]/#1/then_branch/#0/body[12]/";

test("a frame's label has its loop's iteration", () => {
  const trail = ["main", "Loop", "then_branch", "Scan"].map((label, depth) => ({
    key: "",
    label,
    loop: depth % 2 === 1,
  }));
  assert.deepEqual(frameLabels(trail, INNER), ["main", "Loop[7]", "then_branch", "Scan[12]"]);
});
const TRAIL = [
  { key: "", label: "main", loop: false },
  { key: "#4/body", label: "Loop", loop: true },
  { key: "#4/body/#1/then_branch", label: "If", loop: false },
  { key: "#4/body/#1/then_branch/#0/body", label: "Scan", loop: true },
];

test("a frame's caller is the execution of the node that has the body", () => {
  assert.deepEqual(callerOf("#4/body[7]/"), { graph: "", index: 4, frame: "" });
  const outer = { graph: "#4/body/#1/then_branch", frame: "#4/body[7]/#1/then_branch/" };
  assert.deepEqual(callerOf(INNER), { ...outer, index: 0 });
});

test("a frame is split into the frames around it", () => {
  assert.deepEqual(framesTo(""), [""]);
  assert.deepEqual(framesTo(INNER), ["", "#4/body[7]/", "#4/body[7]/#1/then_branch/", INNER]);
});

test("only the body of a loop has an iteration", () => {
  assert.deepEqual(framesTo(INNER).map(iterationOf), [null, 7, null, 12]);
});

test("the address of an execution has the iterations in it", () => {
  const visit = { graph: "#4/body", frame: "#4/body[7]/", index: 2 };
  assert.equal(executionAddress(visit), "#4/body[7]/#2");
});

test("a loop opens at the first iteration that is suggested for it, or else at 0", () => {
  assert.equal(frameNear(TRAIL, []), "#4/body[0]/#1/then_branch/#0/body[0]/");
  assert.equal(frameNear(TRAIL, ["", "#40/body[3]/", INNER, "#4/body[2]/"]), INNER);
  assert.equal(frameNear(TRAIL.slice(0, 2), [INNER]), "#4/body[7]/");
});

test("an inner loop takes no iteration from another iteration of the outer loop", () => {
  assert.equal(frameNear(TRAIL, ["#4/body[2]/", INNER]), "#4/body[2]/#1/then_branch/#0/body[0]/");
});

test("a node in a body belongs to the node that owns the body", () => {
  const spot = { graph: TRAIL[3].key, index: 9 };
  const owners = TRAIL.map(({ key }) => indexWithin(key, spot));
  assert.deepEqual(owners, [4, 1, 0, 9]);
  assert.equal(indexWithin("#4/body", { graph: "", index: 4 }), -1);
  assert.equal(indexWithin("#4/body", { graph: "#40/body", index: 0 }), -1);
});

test("an execution belongs to its own iteration only", () => {
  const visit = { graph: "#4/body", frame: "#4/body[12]/", index: 2 };
  assert.equal(indexInFrame("#4/body", "#4/body[12]/", visit), 2);
  assert.equal(indexInFrame("#4/body", "#4/body[1]/", visit), -1);
  assert.equal(indexInFrame("", "", visit), 4);
});
