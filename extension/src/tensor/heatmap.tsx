import { lab, rgb } from "d3-color";
import { interpolateRdBu, interpolateYlOrBr } from "d3-scale-chromatic";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { Ramp, Swatch } from "../controls";
import { clamp, scientific } from "../format";
import { drag, prepare, useSize } from "../hooks";
import type { Region, TensorSummary, Tile, TileSide } from "../protocol";
import type { Cell } from "./plane";

const [NAN, INFINITE] = [rgb("#e600ff"), rgb("#00d95a")];
const signed = (fraction: number) => interpolateRdBu(1 - fraction);
const table = (colourAt: (fraction: number) => string) =>
  Array.from({ length: 257 }, (_, step) => rgb(colourAt(step / 256)));
const [SIGNED, MAGNITUDE] = [table(signed), table(interpolateYlOrBr)];

interface Controls {
  pick(cell: Cell): void;
  zoom(factor: number, cell: Cell): void;
  /** Centres a region of the size of `from` on `cell`. */
  pan(cell: Cell, from: Region): void;
}

interface Props {
  tile: Tile;
  buffers: DataView[];
  summary: TensorSummary;
  cell: Cell;
  controls: Controls | null;
}

/** Both runtimes share one scale, centred on zero. Their difference has its own. */
export function Heatmaps({ tile, buffers, summary, cell, controls }: Props) {
  const [pointed, setPointed] = useState<string | null>(null);
  const grids = buffers.map(
    ({ buffer, byteOffset, byteLength }) =>
      new Float64Array(buffer.slice(byteOffset, byteOffset + byteLength)),
  );
  const largest = (of: Float64Array[]) =>
    Math.max(
      0,
      ...of.map((grid) =>
        grid.reduce((most, x) => (Number.isFinite(x) ? Math.max(most, Math.abs(x)) : most), 0),
      ),
    );
  const [peak, difference] = [largest(grids.slice(0, 2)), largest(grids.slice(2))];
  const colourOf = (value: number, side: number) => {
    if (!Number.isFinite(value)) return Number.isNaN(value) ? NAN : INFINITE;
    if (side === 2) return MAGNITUDE[Math.round((Math.abs(value) / (difference || 1)) * 256)];
    return SIGNED[Math.round((value / (peak || 1)) * 128 + 128)];
  };
  const has = (test: (value: number) => boolean) => grids.some((grid) => grid.some(test));
  const differ = summary.sides[1]?.type && summary.sides[1].type !== summary.sides[0].type;
  return (
    <>
      <div class={`heatmaps${tile.region[1] - tile.region[0] === 1 ? " stacked" : ""}`}>
        {tile.sides.map((side, at) => (
          <figure key={at}>
            <figcaption>
              {side.label}
              {differ && ` ${summary.sides[at]?.type ?? ""}`}
            </figcaption>
            <Heatmap
              side={side}
              region={tile.region}
              grid={grids[at]}
              colourOf={(value) => colourOf(value, at)}
              cell={cell}
              controls={controls}
              onPoint={setPointed}
            />
          </figure>
        ))}
      </div>
      <div class="caption">
        <Ramp ends={[scientific(-peak), scientific(peak)]} colourAt={signed} />
        {grids.length > 2 && (
          <Ramp ends={["0", scientific(difference)]} colourAt={interpolateYlOrBr} />
        )}
        {has(Number.isNaN) && <Swatch colour={NAN.formatHex()}>NaN</Swatch>}
        {has((x) => Math.abs(x) === Number.POSITIVE_INFINITY) && (
          <Swatch colour={INFINITE.formatHex()}>Inf</Swatch>
        )}
        <span class="readout">{pointed ?? regionText(tile.region)}</span>
      </div>
    </>
  );
}

function regionText([top, bottom, left, right]: Region): string {
  return `${bottom > 1 ? `rows ${top}:${bottom}, ` : ""}columns ${left}:${right}`;
}

/** Fits a grid to fewer pixels as the kernel does: by largest magnitude, so no outlier is lost. */
function shrunk(grid: Float64Array, width: number, across: number, down: number): Float64Array {
  const pixels = new Float64Array(across * down);
  const height = grid.length / width;
  grid.forEach((value, at) => {
    const row = Math.floor((Math.floor(at / width) * down) / height);
    const pixel = row * across + Math.floor(((at % width) * across) / width);
    if (Number.isNaN(value) || Math.abs(value) > Math.abs(pixels[pixel])) pixels[pixel] = value;
  });
  return pixels;
}

interface HeatmapProps {
  side: TileSide;
  region: Region;
  grid: Float64Array;
  colourOf: (value: number) => typeof NAN;
  cell: Cell;
  controls: Controls | null;
  onPoint: (text: string | null) => void;
}

/** All sides span the same region, and one that is smaller leaves the rest of it empty. */
function Heatmap({ side, region, grid, colourOf, cell, controls, onPoint }: HeatmapProps) {
  const frame = useRef<HTMLDivElement>(null);
  const canvas = useRef<HTMLCanvasElement>(null);
  const { w } = useSize(frame);
  const { width, height } = side;
  const [top, bottom, left, right] = region;
  const [rows, columns] = [bottom - top, right - left];
  const h = rows === 1 ? 34 : Math.round(clamp((w * rows) / (columns || 1), 96, Math.min(w, 190)));

  useLayoutEffect(() => {
    const context = prepare(canvas.current as HTMLCanvasElement, w, h);
    if (!grid.length || !w) return;
    const [cw, ch] = [w / columns, h / rows];
    const across = Math.min(width, Math.ceil(cw * side.columns * devicePixelRatio));
    const down = Math.min(height, Math.ceil(ch * side.rows * devicePixelRatio));
    const image = new ImageData(across, down);
    shrunk(grid, width, across, down).forEach((value, at) => {
      const { r, g, b } = colourOf(value);
      image.data.set([r, g, b, 255], at * 4);
    });
    const small = new OffscreenCanvas(across, down);
    small.getContext("2d")?.putImageData(image, 0, 0);
    context.imageSmoothingEnabled = false;
    context.drawImage(small, 0, 0, cw * side.columns, ch * side.rows);

    if (cw >= 36 && ch >= 13) {
      Object.assign(context, {
        font: "10px sans-serif",
        textAlign: "center",
        textBaseline: "middle",
      });
      grid.forEach((value, at) => {
        const [x, y] = [((at % width) + 0.5) * cw, (Math.floor(at / width) + 0.5) * ch];
        context.fillStyle = lab(colourOf(value)).l > 55 ? "#14171c" : "#fff";
        context.fillText(scientific(value), x, y, cw - 2);
      });
    }
    const [mw, mh] = [Math.max(cw, 7) - 2, Math.max(ch, 7) - 2];
    const [x, y] = [(cell[1] - left + 0.5) * cw - mw / 2, (cell[0] - top + 0.5) * ch - mh / 2];
    for (const [strokeStyle, lineWidth] of [
      ["#fff", 3],
      ["#14171c", 1.5],
    ]) {
      Object.assign(context, { strokeStyle, lineWidth }).strokeRect(x, y, mw, mh);
    }
  });

  const fractionsAt = ({ clientX, clientY }: MouseEvent) => {
    const box = (frame.current as HTMLElement).getBoundingClientRect();
    return [clamp((clientY - box.top) / h, 0, 0.9999), clamp((clientX - box.left) / w, 0, 0.9999)];
  };
  const cellAt = (event: MouseEvent): Cell => {
    const [down, across] = fractionsAt(event);
    return [top + Math.floor(down * rows), left + Math.floor(across * columns)];
  };
  const onPointerMove = (event: PointerEvent) => {
    const [row, column] = cellAt(event);
    if (row - top >= side.rows || column - left >= side.columns)
      return onPoint(`[${row}, ${column}] is not in ${side.label}`);
    const block = (at: number, size: number, blocks: number) =>
      Math.ceil(((at + 1) * blocks) / size) - 1;
    const value =
      grid[block(row - top, side.rows, height) * width + block(column - left, side.columns, width)];
    const exact = width === side.columns && height === side.rows;
    onPoint(`[${row}, ${column}] ${exact ? "=" : "up to"} ${scientific(value)}`);
  };
  const onPointerDown = (event: PointerEvent) => {
    if (!controls) return;
    controls.pick(cellAt(event));
    drag(event, (dx, dy) =>
      controls.pan([top + rows * (0.5 - dy / h), left + columns * (0.5 - dx / w)], region),
    );
  };
  const onWheel = (event: WheelEvent) => {
    if (!controls || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    controls.zoom(event.deltaY < 0 ? 0.7 : 1.4, cellAt(event));
  };
  return (
    <div ref={frame} class="heatmap" style={{ height: `${h}px` }}>
      <canvas
        ref={canvas}
        role="img"
        aria-label={`Heatmap of ${side.label}`}
        onPointerDown={onPointerDown}
        onPointerMove={onPointerMove}
        onPointerLeave={() => onPoint(null)}
        onDblClick={(event) => controls?.zoom(0.4, cellAt(event))}
        onWheel={onWheel}
      />
    </div>
  );
}
