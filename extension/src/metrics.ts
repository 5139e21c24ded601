/** Gathers the steps and the report into figures for each node and box, and colours them. */

import { interpolateViridis } from "d3-scale-chromatic";
import { bytes, scientific, seconds } from "./format";
import { indexInFrame } from "./frames";
import { ROOT } from "./graph/layout";
import type { Check, Level, Outline, Report, StepFacts, Visit } from "./protocol";

/** From the best to the worst. The colours are Okabe and Ito's, made for colour-blind readers. */
export const STATUSES = [
  { label: "not run", colour: "#b9c0cc" },
  { label: "run", colour: "#56b4e9" },
  { label: "agrees", colour: "#0072b2" },
  { label: "unchecked", colour: "#f0e442" },
  { label: "NaN or Inf", colour: "#cc79a7" },
  { label: "fault", colour: "#d55e00" },
];
const [RUN, AGREES, UNCHECKED, NONFINITE, FAULT] = [1, 2, 3, 4, 5];

export class Figures {
  status = 0;
  own: number | null = null;
  accumulated: number | null = null;
  peak: number | null = null;
  seconds: number | null = null;
  bytes: number | null = null;
  macs: number | null = null;
  /** Those of onnxruntime's providers that ran its nodes. */
  providers: string[] = [];

  get faulty(): boolean {
    return this.status === FAULT;
  }

  /** Keeps the worst of errors and states, and the sum of costs. */
  add(other: Partial<Figures>): void {
    this.status = Math.max(this.status, other.status ?? 0);
    for (const provider of other.providers ?? []) {
      if (!this.providers.includes(provider)) this.providers = [...this.providers, provider];
    }
    for (const key of ["own", "accumulated", "peak"] as const) {
      const value = other[key];
      if (value != null) this[key] = Math.max(this[key] ?? 0, value);
    }
    for (const key of ["seconds", "bytes", "macs"] as const) {
      const value = other[key];
      if (value != null) this[key] = (this[key] ?? 0) + value;
    }
  }
}

export const UNKNOWN: Readonly<Figures> = new Figures();

export interface Metrics {
  /** Only of the nodes and boxes of which anything is known. */
  nodes: Map<number, Figures>;
  boxes: Map<string, Figures>;
  shapes: Map<string, string>;
  /** The values made by the steps behind the cursor. */
  computed: Set<string>;
}

/** The file's shapes, with the sizes that the given inputs have in place of their symbols. */
function declaredShapes({ shapes }: Outline, given: Record<string, string>): Map<string, string> {
  const sizes = new Map<string, string>();
  for (const [name, shape] of Object.entries(given)) {
    shape.split("×").forEach((size, axis) => {
      const symbol = shapes[name]?.[axis];
      if (/^[a-z]/i.test(symbol ?? "")) sizes.set(symbol, size);
    });
  }
  const short = (size: string) =>
    sizes.get(size) ?? (size.length > 7 ? `${size.slice(0, 5)}…` : size);
  const declared = Object.entries(shapes).map(
    ([name, axes]) => [name, axes.map(short).join("×")] as const,
  );
  return new Map([...declared, ...Object.entries(given)]);
}

function entry<Key>(known: Map<Key, Figures>, key: Key): Figures {
  const figures = known.get(key) ?? new Figures();
  known.set(key, figures);
  return figures;
}

interface Known {
  steps: StepFacts[];
  /** How many of the steps lie behind the cursor. */
  done: number;
  report: Report | null;
  checks: Check[];
  /** The frame, if the session is inside it. */
  level?: Level;
}

/** For one frame of a graph, so that no iteration shows what another has done. */
export function measure(outline: Outline, frame: string, known: Known): Metrics {
  const { steps, done, report, checks, level } = known;
  const nodes = new Map<number, Figures>();
  const shapes = declaredShapes(outline, level?.shapes ?? {});
  const computed = new Set<string>();
  const at = (visit: Visit) => {
    const index = indexInFrame(outline.key, frame, visit);
    return index < 0 ? undefined : entry(nodes, index);
  };

  // The steps of a long run take a while to arrive.
  for (let index = 0; index < (level?.passed ?? 0); index++)
    entry(nodes, index).add({ status: RUN });
  for (const check of checks) {
    const own = check.frame === frame;
    const status = { agree: AGREES, unchecked: own ? UNCHECKED : 0, differ: FAULT }[check.verdict];
    const providers = check.provider ? [check.provider] : [];
    at(check)?.add({ status, own: check.own, accumulated: check.accumulated, providers });
    if (own) for (const name in check.shapes) shapes.set(name, check.shapes[name]);
  }
  for (const finding of report?.findings ?? []) {
    for (const node of finding.nodes) at(node)?.add({ status: FAULT });
  }
  steps.forEach((step, position) => {
    const { seconds, bytes, macs, peak } = step;
    const status = position >= done ? 0 : step.nonfinite ? NONFINITE : RUN;
    at(step)?.add({ status, seconds, bytes, macs, peak });
    if (position >= done || step.frame !== frame) return;
    for (const name in step.shapes) {
      shapes.set(name, step.shapes[name]);
      computed.add(name);
    }
  });

  const boxes = new Map<string, Figures>();
  for (const [index, figures] of nodes) {
    // A folded node's only mark on its host is trouble: the rest would pass for the host's own.
    const host = outline.nodes[index].box;
    if (outline.boxes[host].index !== index && !figures.faulty) continue;
    for (let id = host; id !== ROOT; id = outline.boxes[id].parent) entry(boxes, id).add(figures);
  }
  return { nodes, boxes, shapes, computed };
}

const SCALES = {
  "own error": { key: "own", format: scientific },
  "accumulated error": { key: "accumulated", format: scientific },
  range: { key: "peak", format: scientific },
  time: { key: "seconds", format: seconds },
  memory: { key: "bytes", format: bytes },
} as const;

export type ColourMode = "operator" | "status" | "provider" | keyof typeof SCALES;
export const COLOUR_MODES = [
  "operator",
  "status",
  "provider",
  ...Object.keys(SCALES),
] as ColourMode[];

export const CATEGORIES: Record<string, string> = {
  layer: "#35598f",
  activation: "#9a4433",
  normalisation: "#2f7355",
  pooling: "#27707d",
  quantisation: "#7b5b1e",
  movement: "#7d7264",
  control: "#6a4ba0",
  arithmetic: "#464d5b",
};

export interface Colouring {
  /** Null where the mode says nothing of a box. */
  colour(figures: Figures): string | null;
  text(figures: Figures): string | null;
  /** The labels of a scale's two ends. */
  ends: [string, string] | null;
}

const CPU = "CPUExecutionProvider";
const PROVIDER_COLOURS = ["#009e73", "#0072b2", "#cc79a7", "#56b4e9"];
export const SEVERAL_PROVIDERS = { label: "several", colour: "#7d7264" };

/** The CPU has one colour throughout, so that what fell back to it stands out. */
export function providerSwatch(provider: string, report: Report | null) {
  const others = Object.keys(report?.providers ?? {}).filter((name) => name !== CPU);
  const colour = PROVIDER_COLOURS[others.indexOf(provider) % PROVIDER_COLOURS.length] ?? "#e69f00";
  return { label: provider.replace(/ExecutionProvider$/, ""), colour };
}

export function colouring(mode: ColourMode, shown: Figures[], report: Report | null): Colouring {
  if (mode === "provider") {
    const of = ({ providers: [first, second] }: Figures) =>
      second ? SEVERAL_PROVIDERS : first ? providerSwatch(first, report) : null;
    return { colour: (f) => of(f)?.colour ?? null, text: (f) => of(f)?.label ?? null, ends: null };
  }
  if (mode === "operator") return { colour: () => null, text: () => null, ends: null };
  if (mode === "status") {
    const of = ({ status }: Figures) => STATUSES[status];
    return { colour: (f) => of(f).colour, text: (f) => of(f).label, ends: null };
  }
  const { key, format } = SCALES[mode];
  const scale = logScale(shown.map((figures) => figures[key]));
  return {
    colour: (f) => (f[key] === null ? null : interpolateViridis(scale.fraction(f[key]))),
    text: (f) => (f[key] === null ? null : format(f[key])),
    ends: shown.some((f) => f[key] !== null) ? [format(scale.low), format(scale.high)] : null,
  };
}

/** The kernel sends an infinite error as the largest number, since JSON has no infinity. */
function logScale(values: (number | null | undefined)[]) {
  let [low, high] = [Number.POSITIVE_INFINITY, 0];
  for (const value of values) {
    if (!value || value === Number.MAX_VALUE) continue;
    low = Math.min(low, value);
    high = Math.max(high, value);
  }
  low = Math.max(Math.min(low, high / 10), high * 1e-9);
  const fraction = (value: number) => {
    if (value <= 0) return 0;
    return value >= high ? 1 : Math.max(0, Math.log(value / low) / Math.log(high / low));
  };
  return { low, high, fraction };
}
