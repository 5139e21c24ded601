/** The geometry of a plane through a tensor. An axis that is null has one element. */

import { clamp } from "../format";
import type { Plane, Region } from "../protocol";

/** A row and a column. */
export type Cell = [number, number];

export function extentOf(shape: number[], { axes }: Plane): Cell {
  return axes.map((axis) => (axis === null ? 1 : shape[axis])) as Cell;
}

export function cellOf({ axes, point }: Plane): Cell {
  return axes.map((axis) => (axis === null ? 0 : point[axis])) as Cell;
}

/** The same plane, with its point at `cell`. */
export function moved({ axes, point }: Plane, cell: Cell, extent: Cell = [1, 1]): Plane {
  const index = (old: number, axis: number) => {
    const side = axes.indexOf(axis);
    return side < 0 ? old : clamp(Math.floor(cell[side]), 0, extent[side] - 1);
  };
  return { axes, point: point.map(index) };
}

export function whole([rows, columns]: Cell): Region {
  return [0, rows, 0, columns];
}

/** At most `span` rows and columns, centred on `cell` as far as the plane allows. */
export function around(cell: Cell, span: number, extent: Cell): Region {
  return extent.flatMap((size, side) => {
    const length = Math.min(span, size);
    const start = clamp(Math.round(cell[side] - length / 2), 0, size - length);
    return [start, start + length];
  }) as Region;
}
