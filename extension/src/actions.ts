/** The commands that have a button in the toolbar, and a key. */

import type { Method, Params } from "./channel";
import type { IconName } from "./controls";
import type { Store } from "./store";

export type Plain = { [M in Method]: Params<M> extends Record<string, never> ? M : never }[Method];
export type Action = [method: Plain, label: string, icon: IconName, key: string, help: string];

export const MOVES: Action[] = [
  ["resume_back", "Rewind", "rewind", "r", "Go back to the previous breakpoint"],
  ["back", "Back", "back", "b", "Go back by one node"],
  ["step", "Step", "step", "s", "Run one node, or enter its body"],
  ["next", "Next", "next", "n", "Run one node with all of its body"],
  ["finish", "Finish", "finish", "f", "Leave this loop, branch or function"],
  ["resume", "Continue", "resume", "c", "Run to the next breakpoint"],
  ["pause", "Pause", "pause", "p", "Stop at the next node"],
];
export const ANALYSES: Action[] = [
  ["compare", "Compare", "compare", "m", "Judge each node against the second runtime"],
  ["diagnose", "Diagnose", "diagnose", "d", "Name the root cause of what is wrong"],
];
const MS_FOR_A_PAUSE = 700;

export async function perform(store: Store, method: Plain): Promise<void> {
  // A kernel without subshells reads no message while a cell runs, but it takes an interrupt.
  const interrupt = () =>
    store.state.value?.busy?.from_python && store.client.channel.interrupt?.();
  const timer = method === "pause" ? setTimeout(interrupt, MS_FOR_A_PAUSE) : undefined;
  await store.command(method, {});
  clearTimeout(timer);
}
