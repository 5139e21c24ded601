/** Lays out each open group alone, from the inside out, and joins the results into a scene. */

import type { Box, Outline, Wire } from "../protocol";
import type { Drawing } from "./graphviz";

export const ROOT = "g0";
export const HEADER = 24;
const PADDING = 16;

export type Point = [number, number];

export interface Placed {
  id: string;
  box: Box;
  x: number;
  y: number;
  w: number;
  h: number;
  open: boolean;
}

export interface Route {
  wire: Wire;
  /** The points of a cubic spline. */
  points: Point[];
}

export interface Scene {
  outline: Outline;
  w: number;
  h: number;
  /** A group comes before what it holds. */
  boxes: Map<string, Placed>;
  routes: Route[];
  /** Where wires cross the top and the bottom. */
  ports: Map<string, number>;
}

export class Layouter {
  private readonly known = new Map<string, Scene>();

  constructor(
    readonly outline: Outline,
    private readonly graphviz: (dot: string) => Promise<Drawing>,
  ) {}

  async scene(open: ReadonlySet<string>, id = ROOT): Promise<Scene> {
    const key = this.keyOf(open, id);
    const known = this.known.get(key);
    if (known) return known;
    const { children, dot, wires } = this.outline.groups[id];
    const inner = new Map<string, Scene>();
    for (const child of children) {
      if (open.has(child)) inner.set(child, await this.scene(open, child));
    }
    const scene = this.assemble(id, await this.graphviz(withOpenGroups(dot, wires, inner)), inner);
    this.known.set(key, scene);
    return scene;
  }

  private keyOf(open: ReadonlySet<string>, id: string): string {
    const inner = this.outline.groups[id].children.filter((child) => open.has(child));
    return `${id}(${inner.map((child) => this.keyOf(open, child))})`;
  }

  private assemble(id: string, drawing: Drawing, inner: Map<string, Scene>): Scene {
    const { outline } = this;
    const { wires } = outline.groups[id];
    const [, , width, height] = drawing.bb.split(",").map(Number);
    const hasInlets = wires.some((wire) => !(wire.tail in outline.boxes));
    const hasOutlets = wires.some((wire) => !(wire.head in outline.boxes));
    const top = id === ROOT ? 0 : hasInlets ? HEADER - 8 : HEADER + PADDING;
    const w = Math.ceil(Math.max(width + 2 * PADDING, (outline.boxes[id]?.w ?? 0) + 2 * PADDING));
    const h = Math.ceil(top + height + (id === ROOT || hasOutlets ? 0 : PADDING));
    const point = (text: string): Point => {
      const [x, y] = text.split(",").map(Number);
      return [x + (w - width) / 2, top + height - y];
    };

    const scene: Scene = { outline, w, h, boxes: new Map(), routes: [], ports: new Map() };
    for (const { name, pos } of drawing.objects ?? []) {
      if (!pos) continue;
      const [x, y] = point(pos);
      const box = outline.boxes[name];
      if (box) place(scene, name, box, [x, y], inner.get(name));
      else scene.ports.set(name, x);
    }
    for (const edge of drawing.edges ?? []) {
      if (!edge.pos) continue;
      const wire = wires[Number(edge.id.slice(1))];
      const points = edge.pos.split(/[ ;]/).map(point);
      // The pieces of a wire must meet exactly at each border that it crosses.
      const border = (end: string, port: string | null, leaving: boolean): Point | null => {
        const x = scene.ports.get(end);
        if (x !== undefined) return [x, leaving ? 0 : h];
        const group = scene.boxes.get(end);
        const within = inner.get(end)?.ports.get(port ?? "");
        if (!group || within === undefined) return null;
        return [group.x + within, leaving ? group.y + group.h : group.y];
      };
      points[0] = border(wire.tail, wire.tail_port, true) ?? points[0];
      points[points.length - 1] =
        border(wire.head, wire.head_port, false) ?? points[points.length - 1];
      scene.routes.push({ wire, points });
    }
    return scene;
  }
}

function place(scene: Scene, id: string, box: Box, centre: Point, inner: Scene | undefined): void {
  const { w, h } = inner ?? box;
  const [x, y] = [Math.round(centre[0] - w / 2), Math.round(centre[1] - h / 2)];
  scene.boxes.set(id, { id, box, x, y, w, h, open: inner !== undefined });
  for (const child of inner?.boxes.values() ?? []) {
    scene.boxes.set(child.id, { ...child, x: child.x + x, y: child.y + y });
  }
  for (const { wire, points } of inner?.routes ?? []) {
    scene.routes.push({ wire, points: points.map(([px, py]) => [px + x, py + y]) });
  }
}

/** Gives each open group its size, and a port wherever a wire goes on inside it. */
function withOpenGroups(dot: string, wires: Wire[], inner: Map<string, Scene>): string {
  const statements: string[] = [];
  const portNames = new Map<string, string>();
  for (const [id, { w, h, ports }] of inner) {
    const cell = (width: number, port = "") =>
      width > 0 ? `<td ${port} width="${width}" height="${h}" fixedsize="true"></td>` : "";
    let cells = "";
    let used = 0;
    for (const [port, x] of [...ports].sort((a, b) => a[1] - b[1])) {
      const start = Math.round(x) - 1;
      if (start >= used) {
        cells += cell(start - used) + cell(2, `port="p${start + 2}"`);
        used = start + 2;
      }
      portNames.set(id + port, `p${used}`);
    }
    const row = `<tr>${cells}${cell(w - used)}</tr>`;
    const table = `<table border="0" cellspacing="0" cellpadding="0">${row}</table>`;
    statements.push(`${id} [shape=plain fixedsize=false label=<${table}>]`);
  }
  wires.forEach(({ tail, head, tail_port, head_port }, at) => {
    const [from, to] = [portNames.get(tail + tail_port), portNames.get(head + head_port)];
    const ports = `${from ? `tailport="${from}:s"` : ""} ${to ? `headport="${to}:n"` : ""}`;
    if (from || to) statements.push(`${tail} -> ${head} [key=e${at} ${ports}]`);
  });
  return `${dot.slice(0, dot.lastIndexOf("}"))}${statements.join("\n")}}`;
}

/** The groups around a box, innermost first. */
export function groupsAround(outline: Outline, id: string): string[] {
  const { parent } = outline.boxes[id];
  return parent === ROOT ? [] : [parent, ...groupsAround(outline, parent)];
}

/** The box itself if it is drawn, else the folded group that hides it. */
export function shownFor(scene: Scene, id: string): Placed {
  return scene.boxes.get(id) ?? shownFor(scene, scene.outline.boxes[id].parent);
}
