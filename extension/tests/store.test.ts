import assert from "node:assert/strict";
import { test } from "node:test";
import { setImmediate as settled } from "node:timers/promises";
import type { Client } from "../src/client";
import type { Change, Finding, Place, State, Visit } from "../src/protocol";
import { Store } from "../src/store";
import { iteration, MAIN, report } from "./support";

const at = (number: number): Place => {
  const visit = { ...iteration(number), index: 1 };
  return { ...visit, address: `${visit.frame}#1`, name: "squash", op: "Sigmoid" };
};

/** A session that stands in iteration 3, and whose report has a finding in iteration 1. */
async function paused() {
  let state = {
    ...{ serial: 1, opened: 1, epoch: 1, report: 1, model: "encoder", done: 0, recorded: 0 },
    ...{ stop: { reason: "breakpoint", node: at(3), error: null }, stack: [], changes: [] },
  } as unknown as State;
  const findings = [{ nodes: [at(1)] } as Finding];
  const replies = { state, outline: MAIN, report: report({ findings }) };
  const request = async (method: keyof typeof replies) => replies[method];
  const client = { script: async () => "", request } as unknown as Client;
  const store = new Store(client);
  store.navigator.reveal = async (target) => {
    store.navigator.frame.value = (target as Visit).frame;
  };
  const announce = async (change: Partial<State>) => {
    state = { ...state, ...change, serial: state.serial + 1 };
    client.onState(state);
    await settled();
  };
  await settled();
  return { store, announce };
}

for (const kind of ["fork", "fix"] as Change["kind"][]) {
  test(`undoing a ${kind} stays where the session is, and a new report leads to its finding`, async () => {
    const { store, announce } = await paused();
    store.reveal(at(3));
    store.tab.value = "Tensor";
    const shown = () => [store.navigator.frame.value, store.tab.value];

    await announce({ epoch: 2, report: 0, changes: [{ kind, text: "" }] });
    await announce({ epoch: 3, report: 2, changes: [] });
    assert.deepEqual(shown(), [at(3).frame, "Tensor"]);
    assert.equal(store.report.value?.findings.length, 1);

    await announce({ report: 3 });
    assert.deepEqual(shown(), [at(1).frame, "Findings"]);
  });
}

test("a model's output opens end to end each time, and other values as last chosen", async () => {
  const { store } = await paused();
  const views = () => ["y", "h1"].map((name) => store.viewOf({ graph: "", name }));
  assert.deepEqual(views(), ["end to end", "identical"]);

  store.chooseView("y", "accumulated");
  assert.deepEqual(views(), ["accumulated", "accumulated"]);
  store.select({ graph: "", index: 0 });
  assert.deepEqual(views(), ["end to end", "accumulated"]);
});
