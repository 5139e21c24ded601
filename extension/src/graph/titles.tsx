/** Keeps the titles of groups readable when the graph is far away. */

import type { Placed } from "./layout";

/** In the scene's pixels, before a title grows. */
const [SIZE, CHARACTER] = [15, 8.4];

interface Title {
  x: number;
  y: number;
  w: number;
  h: number;
}

/** The place of each enlarged title that has room. Outer and larger groups come first. */
export function largeTitles(boxes: Placed[], grow: number): Map<string, Title> {
  const titles = new Map<string, Title>();
  const groups = grow > 1 ? boxes.filter(({ box }) => box.kind === "group") : [];
  groups.sort((a, b) => (b.box.size ?? 0) - (a.box.size ?? 0));
  for (const placed of groups) {
    const [w, h] = [placed.box.title.length * CHARACTER * grow, SIZE * grow];
    const x = placed.open ? placed.x + 8 : placed.x + (placed.w - w) / 2;
    const y = placed.open ? placed.y + 22 - h : placed.y + (placed.h - h) / 2;
    const overlaps = (t: Title) => x < t.x + t.w && t.x < x + w && y < t.y + t.h && t.y < y + h;
    if (![...titles.values()].some(overlaps)) titles.set(placed.id, { x, y, w, h });
  }
  return titles;
}

/** Drawn last, so that no box covers them. */
export function LargeTitles({ titles, boxes }: { titles: Map<string, Title>; boxes: Placed[] }) {
  return (
    <g class="large-titles">
      {boxes.map(({ id, box, open }) => {
        const title = titles.get(id);
        if (!title) return null;
        const { x, y, w, h } = title;
        return (
          <text
            key={id}
            x={open ? x : x + w / 2}
            y={y + h * 0.85}
            font-size={h}
            stroke-width={h / 4}
            text-anchor={open ? "start" : "middle"}
          >
            {box.title}
          </text>
        );
      })}
    </g>
  );
}
