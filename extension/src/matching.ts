/** Finds the nodes that match what is typed into the search field. */

import { addressOf } from "./format";
import type { Check, Outline, Spot, StepFacts } from "./protocol";
import type { Store } from "./store";

export interface Hit extends Spot {
  op: string;
  text: string;
  rank: number;
}

/** Sizes as people type them, such as `2x12`, `[2, 12]` or `2×12`, become `×2×12×`. */
function asShape(query: string): string | null {
  const sizes = query
    .replace(/^[a-z]+\d*(?=\[)/, "")
    .replace(/^[[(⟨]|,?[\])⟩]$/g, "")
    .split(/\s*[,x×*]\s*/);
  const plain = sizes.length === 1 && !/^[[(⟨]/.test(query);
  return !plain && sizes.every((size) => /^\s*\d+\s*$/.test(size))
    ? `×${sizes.map(Number).join("×")}×`
    : null;
}

/** Each value's shape by graph and name: the run's where it is known, else the file's. */
function shapesOf(outlines: Outline[], known: (StepFacts | Check)[][]): Map<string, string> {
  const shapes = new Map<string, string>();
  for (const { key, shapes: declared } of outlines) {
    for (const name in declared) shapes.set(`${key} ${name}`, declared[name].join("×"));
  }
  for (const { graph, shapes: seen } of known.flat()) {
    for (const name in seen) shapes.set(`${graph} ${name}`, seen[name]);
  }
  return shapes;
}

/** Nodes with an output or a weight of this shape, and then those where it is a part of one. */
function searchShapes(outlines: Outline[], wanted: string, shapes: Map<string, string>): Hit[] {
  return outlines.flatMap(({ key: graph, nodes, boxes }) =>
    nodes.flatMap(({ name, op, outputs }, index) => {
      const weights = boxes[`n${index}`]?.rows?.flatMap(
        ({ text }) => text.match(/^⟨(.*)⟩$/)?.[1] ?? [],
      );
      const all = [...outputs.map((value) => shapes.get(`${graph} ${value}`)), ...(weights ?? [])];
      const shape = all.find((shape) => `×${shape}×`.includes(wanted));
      if (shape === undefined) return [];
      const text = `${name || addressOf(graph, index)} · ${shape}`;
      return { graph, index, op, text, rank: `×${shape}×` === wanted ? 0 : 4 };
    }),
  );
}

/** Nodes whose name, operator, module, address or outputs hold every word. */
function searchWords(outlines: Outline[], whole: string): Hit[] {
  const words = whole.split(/\s+/);
  const hits: Hit[] = [];
  for (const { key: graph, nodes } of outlines) {
    const made = new Set(nodes.flatMap((node) => node.outputs));
    nodes.forEach(({ name, op, module, outputs, inputs, box }, index) => {
      const address = addressOf(graph, index);
      const values = [...outputs, ...inputs.filter((input) => !made.has(input))];
      const texts = [name, op, module, address, ...values].map((text) => text.toLowerCase());
      const within = (count: number) =>
        words.every((word) => texts.slice(0, count).some((text) => text.includes(word)));
      if (!within(texts.length)) return;
      const value = values.find((v) => v.toLowerCase().includes(words[0]));
      const why = within(2) ? undefined : within(3) ? module : value;
      const text = `${name || address}${why ? ` · ${why}` : ""}`;
      const exact = texts.includes(whole) || (within(3) && words.includes(texts[1]));
      const rank = texts[0] === whole ? 0 : exact ? 1 : box === `n${index}` ? 2 : 3;
      hits.push({ graph, index, op, text, rank });
    });
  }
  return hits;
}

/** Whole matches come first. */
export function search(
  store: Pick<Store, "checks" | "steps">,
  outlines: Outline[],
  query: string,
): Hit[] {
  const whole = query.trim().toLowerCase();
  const shape = asShape(whole);
  const known = [store.checks.value, store.steps.value];
  const byShape = shape ? searchShapes(outlines, shape, shapesOf(outlines, known)) : [];
  const hits = byShape.length || !whole ? byShape : searchWords(outlines, whole);
  return hits.sort((a, b) => a.rank - b.rank);
}
