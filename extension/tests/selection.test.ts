import assert from "node:assert/strict";
import { test } from "node:test";
import type { Client } from "../src/client";
import { Navigator } from "../src/graph/navigator";
import { BODY, graphviz, groupOf, indexNamed, iteration, MAIN } from "./support";

/** Node has no web workers, so this one runs Graphviz in the test's own thread. */
class InlineWorker {
  onmessage = (_: { data: { json: string } }) => {};

  async postMessage(dot: string): Promise<void> {
    const json = JSON.stringify(await graphviz(dot));
    this.onmessage({ data: { json } });
  }
}
Object.assign(globalThis, { Worker: InlineWorker });

async function folded(notable: string[] = []): Promise<Navigator> {
  const client = {
    script: async () => "",
    request: async (_: string, { graph }: { graph: string }) => (graph ? BODY : MAIN),
  };
  const navigator = new Navigator(client as unknown as Client, () => notable);
  await navigator.open();
  await navigator.foldAll();
  return navigator;
}

const spot = (name: string) => ({ graph: "", index: indexNamed(name) });
const isDrawn = ({ scene }: Navigator, name: string) =>
  scene.value?.boxes.has(MAIN.nodes[indexNamed(name)].box);
const [FIRST, SECOND] = ["/layer.0/mlp/Relu", "/layer.1/mlp/Relu"];

test("revealing a node selects it and opens the groups around it", async () => {
  const navigator = await folded();
  assert.equal(isDrawn(navigator, FIRST), false);

  await navigator.reveal(spot(FIRST));
  assert.equal(isDrawn(navigator, FIRST), true);
  assert.deepEqual(navigator.selected.value, { ...spot(FIRST), frame: "" });
});

test("groups that opened for one node fold again for the next", async () => {
  const navigator = await folded();
  await navigator.reveal(spot(FIRST));
  await navigator.reveal(spot(SECOND));
  assert.deepEqual([isDrawn(navigator, FIRST), isDrawn(navigator, SECOND)], [false, true]);
});

test("a group that the user opened stays open", async () => {
  const navigator = await folded();
  await navigator.toggle(groupOf(FIRST));
  await navigator.reveal(spot(SECOND));
  assert.deepEqual([isDrawn(navigator, FIRST), isDrawn(navigator, SECOND)], [true, true]);
});

test("a node of a loop is selected in the iteration of a finding", async () => {
  const navigator = await folded([iteration(5).frame]);
  await navigator.reveal({ graph: BODY.key, index: 1 });
  assert.equal(navigator.outline.value, BODY);
  assert.deepEqual(navigator.selected.value, { ...iteration(5), index: 1 });
});

test("turning to another iteration keeps the node selected", async () => {
  const navigator = await folded();
  await navigator.reveal({ ...iteration(2), index: 1 });
  navigator.turnTo(iteration(3).frame);
  assert.deepEqual(navigator.selected.value, { ...iteration(3), index: 1 });
});

test("the last request wins, even if an earlier one takes longer", async () => {
  const navigator = await folded();
  await Promise.all([
    navigator.reveal({ ...iteration(0), index: 1 }),
    navigator.reveal(spot(FIRST)),
  ]);
  assert.equal(navigator.outline.value, MAIN);
  assert.deepEqual(navigator.selected.value, { ...spot(FIRST), frame: "" });
});
