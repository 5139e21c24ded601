/** Frames by their address: `#4/body[7]/` is iteration 7 of the graph `#4/body`. */

import type { Crumb, Spot, Visit } from "./protocol";

const BODY = /#\d+\/[^/]*\//g;

export function visitOf({ graph, index, frame }: Visit): Visit {
  return { graph, index, frame };
}

export function executionAddress({ frame, index }: Visit): string {
  return `${frame}#${index}`;
}

/** The frame at each depth, from the main graph's to this one. */
export function framesTo(frame: string): string[] {
  const bodies = frame.match(BODY) ?? [];
  return ["", ...bodies.map((_, depth) => bodies.slice(0, depth + 1).join(""))];
}

export function iterationOf(frame: string): number | null {
  const number = frame.match(/\[(\d+)\]\/$/)?.[1];
  return number === undefined ? null : Number(number);
}

/** The execution of the node whose body a frame runs. */
export function callerOf(frame: string): Visit {
  const outer = framesTo(frame).at(-2) ?? "";
  const index = Number.parseInt(frame.slice(outer.length + 1), 10);
  return { graph: outer.replace(/\[\d+\]\//g, "/").slice(0, -1), index, frame: outer };
}

/** The name of each frame on the way to this one, such as `Loop[2]`. `trail` is its graph's. */
export function frameLabels(trail: Crumb[], frame: string): string[] {
  const frames = framesTo(frame);
  return trail.map(({ label, loop }, depth) =>
    loop ? `${label}[${iterationOf(frames[depth] ?? "")}]` : label,
  );
}

/** A frame of the trail's graph. Each loop takes its iteration from the first of `near` with one. */
export function frameNear(trail: Crumb[], near: string[]): string {
  return trail.slice(1).reduce((outer, { key, loop }, depth) => {
    const body = outer + key.split("/").slice(-2).join("/");
    if (!loop) return `${body}/`;
    const known = near.find((frame) => frame.startsWith(`${body}[`));
    return known ? framesTo(known)[depth + 1] : `${body}[0]/`;
  }, "");
}

/** The node of `graph` that is `spot` or has it in a body, or -1. */
export function indexWithin(graph: string, spot: Spot): number {
  if (spot.graph === graph) return spot.index;
  const prefix = graph ? `${graph}/#` : "#";
  return spot.graph.startsWith(prefix) ? Number.parseInt(spot.graph.slice(prefix.length), 10) : -1;
}

/** The same for an execution, which must lie in this frame of the graph. */
export function indexInFrame(graph: string, frame: string, visit: Visit): number {
  return visit.frame.startsWith(frame) ? indexWithin(graph, visit) : -1;
}
