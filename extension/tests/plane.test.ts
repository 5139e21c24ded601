import assert from "node:assert/strict";
import { test } from "node:test";
import type { Plane } from "../src/protocol";
import { around, cellOf, extentOf, moved, whole } from "../src/tensor/plane";

const TRANSPOSED: Plane = { axes: [2, 0], point: [1, 2, 3] };

test("rows and columns follow the chosen axes, in either order", () => {
  assert.deepEqual(extentOf([4, 5, 6], TRANSPOSED), [6, 4]);
  assert.deepEqual(cellOf(TRANSPOSED), [3, 1]);
  assert.deepEqual(whole([6, 4]), [0, 6, 0, 4]);
});

test("a vector is one row, and a scalar one cell", () => {
  assert.deepEqual(extentOf([7], { axes: [null, 0], point: [3] }), [1, 7]);
  assert.deepEqual(cellOf({ axes: [null, 0], point: [3] }), [0, 3]);
  assert.deepEqual(extentOf([], { axes: [null, null], point: [] }), [1, 1]);
});

test("moving picks the cell under the pointer and keeps the other axes", () => {
  assert.deepEqual(moved(TRANSPOSED, [4.9, 0.2], [6, 4]).point, [0, 2, 4]);
});

test("moving past an edge stops at it, even in an empty tensor", () => {
  assert.deepEqual(moved(TRANSPOSED, [-3, 99], [6, 4]).point, [3, 2, 0]);
  assert.deepEqual(moved(TRANSPOSED, [2, 2], [0, 0]).point, [0, 2, 0]);
});

test("a window is centred on its cell", () => {
  assert.deepEqual(around([50, 20], 10, [100, 100]), [45, 55, 15, 25]);
});

test("a window holds its cell and stays inside the plane", () => {
  for (let size = 1; size <= 12; size++) {
    for (let span = 1; span <= 14; span++) {
      for (let row = 0; row < size; row++) {
        const [top, bottom] = around([row, 0], span, [size, 1]);
        assert.equal(bottom - top, Math.min(span, size));
        assert.ok(0 <= top && top <= row && row < bottom && bottom <= size, `${[size, span, row]}`);
      }
    }
  }
});
