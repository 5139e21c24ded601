import assert from "node:assert/strict";
import { test } from "node:test";
import { addressOf, amount, bytes, count, scientific, seconds } from "../src/format";

test("a number has three digits, or an exponent when it is very large or small", () => {
  const shown = [0, 0.01, -1.2345, 1234, 12345, 0.00123, -3e-7].map(scientific);
  assert.deepEqual(shown, ["0", "0.01", "-1.23", "1230", "1.2e4", "1.2e-3", "-3.0e-7"]);
});

test("NaN, the infinities and the kernel's stand-in for infinity are named", () => {
  const shown = [Number.NaN, 1 / 0, -1 / 0, Number.MAX_VALUE].map(scientific);
  assert.deepEqual(shown, ["NaN", "Inf", "-Inf", "∞"]);
});

test("a quantity takes the largest unit that it reaches", () => {
  assert.deepEqual([0, 999, 1000, 1.5e6].map(bytes), ["0 B", "999 B", "1 kB", "1.5 MB"]);
  assert.deepEqual([2e-7, 42e-6, 0.0123, 2].map(seconds), ["0 µs", "42 µs", "12.3 ms", "2 s"]);
  assert.deepEqual([7, 124_400_000, 3e12].map(amount), ["7", "124M", "3T"]);
});

test("a quantity that rounds up to the next unit takes that unit", () => {
  assert.deepEqual([bytes(999_999), seconds(0.9996), amount(999_500)], ["1 MB", "1 s", "1M"]);
});

test("a quantity beyond the last unit keeps it", () => {
  assert.deepEqual([bytes(2e12), seconds(3600)], ["2000 GB", "3600 s"]);
});

test("a count has thousands separators", () => {
  assert.equal(count(1234567), "1,234,567");
});

test("an address leads from the main graph to the node", () => {
  assert.deepEqual([addressOf("", 4), addressOf("#4/body", 0)], ["#4", "#4/body/#0"]);
});
