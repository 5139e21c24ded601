import { instance } from "@viz-js/viz";
import type { Drawing } from "../src/graph/graphviz";
import type { Check, Outline, Report, StepFacts } from "../src/protocol";

/** Set by scripts/test.mjs to what outlines.py prints. */
declare const OUTLINES: [Outline, Outline];

export const [MAIN, BODY] = OUTLINES;
export const LOOP = indexNamed("repeat");

export function indexNamed(name: string): number {
  return MAIN.nodes.findIndex((node) => node.name === name);
}

/** The id of the group directly around a node of the main graph. */
export function groupOf(name: string): string {
  return MAIN.boxes[MAIN.nodes[indexNamed(name)].box].parent;
}

let viz: ReturnType<typeof instance> | undefined;

export async function graphviz(dot: string): Promise<Drawing> {
  viz ??= instance();
  return JSON.parse((await viz).renderString(dot, { format: "json0" }));
}

export function step(index: number, facts: Partial<StepFacts> = {}): StepFacts {
  const costs = { seconds: 1, bytes: 10, macs: 0, peak: 1 };
  return { graph: "", frame: "", index, ...costs, nonfinite: false, shapes: {}, ...facts };
}

export function check(index: number, facts: Partial<Check> = {}): Check {
  const figures = { own: 0, accumulated: 0, provider: null, shapes: {} };
  return { graph: "", frame: "", index, verdict: "agree", ...figures, ...facts };
}

export function report(facts: Partial<Report> = {}): Report {
  const empty = { counts: {}, findings: [], notes: [], providers: {} };
  return { ok: true, outcome: null, checked: 0, sides: "", ...empty, ...facts };
}

/** The graph and frame of one iteration of the loop. */
export function iteration(number: number) {
  return { graph: BODY.key, frame: `${BODY.key}[${number}]/` };
}
