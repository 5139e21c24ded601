import { useState } from "preact/hooks";
import { Answered, Button, Field, Form, Hint, IconButton, Select } from "../controls";
import { clamp } from "../format";
import { useRequest } from "../hooks";
import type { Plane, Region, Source, TensorSummary } from "../protocol";
import { useStore } from "../store";
import { Heatmaps } from "./heatmap";
import { Numbers } from "./numbers";
import { around, cellOf, extentOf, moved, whole } from "./plane";
import { Statistics } from "./statistics";

/** Zoomed to this many rows and columns, a heatmap has room to write its numbers. */
const CLOSE_UP = 8;

interface Props {
  source: Source;
  summary: TensorSummary;
  editable: boolean;
}

export function TensorView({ source, summary, editable }: Props) {
  const store = useStore();
  const { shape, worst, sides } = summary;
  const interactive = store.state.value?.kernel ?? false;
  // Until the person moves, each value opens at its own worst element.
  const [chosen, setPlane] = useState<Plane | null>(null);
  const plane = chosen ?? { axes: summary.axes, point: summary.start };
  const [zoomed, setRegion] = useState<Region | null>(null);
  const extent = extentOf(shape, plane);
  const region = zoomed ?? whole(extent);
  const empty = shape.includes(0);
  const mapped = summary.numeric && !empty && shape.some((size) => size > 1);
  // Moving within the plane changes no tile.
  const slice = moved(plane, [0, 0]);
  const tile = useRequest("tile", mapped ? { source, plane: slice, region } : null);

  const zoom = (factor: number, cell = cellOf(plane)) => {
    const longest = Math.max(region[1] - region[0], region[3] - region[2]);
    const span =
      factor < 1 ? Math.max(2, Math.floor(longest * factor)) : Math.ceil(longest * factor);
    setRegion(around(cell, span, extent));
  };
  const goToWorst = (point: number[]) => {
    setPlane({ ...plane, point });
    setRegion(around(cellOf({ ...plane, point }), CLOSE_UP, extent));
  };
  const setAxes = (axes: Plane["axes"]) => {
    setPlane({ ...plane, axes });
    setRegion(null);
  };
  return (
    <>
      <div class="row">
        <span class="grow about">
          <code>{sides[0].type}</code>
          <span class="faint">{summary.brief}</span>
        </span>
        {interactive && mapped && (
          <>
            {worst && (
              <Button
                title={`${worst.why}, at [${worst.index.join(", ")}]`}
                onClick={() => goToWorst(worst.index)}
              >
                Worst element
              </Button>
            )}
            <IconButton icon="plus" label="Magnify" onClick={() => zoom(0.5)} />
            <IconButton icon="minus" label="Reduce" onClick={() => zoom(2)} />
            <IconButton icon="fit" label="Show the whole plane" onClick={() => setRegion(null)} />
          </>
        )}
      </div>
      {mapped && tile.error && <Hint>{tile.error}</Hint>}
      {tile.result && tile.buffers && (
        <Answered stale={tile.stale}>
          <Heatmaps
            tile={tile.result}
            buffers={tile.buffers}
            summary={summary}
            cell={cellOf(plane)}
            controls={
              interactive
                ? {
                    pick: (cell) => setPlane(moved(plane, cell, extent)),
                    zoom,
                    pan: (cell, from) =>
                      setRegion(
                        around(cell, Math.max(from[1] - from[0], from[3] - from[2]), extent),
                      ),
                  }
                : null
            }
          />
        </Answered>
      )}
      {interactive && !empty && (
        <Slices shape={shape} plane={plane} onAxes={setAxes} onPlane={setPlane} />
      )}
      {empty && <Hint>It has no elements.</Hint>}
      {!empty && (
        <Numbers
          source={source}
          plane={plane}
          interactive={interactive}
          onPick={(cell) => setPlane(moved(plane, cell, extent))}
        />
      )}
      {editable && !empty && (
        <Editor source={source} point={plane.point} onFork={() => setPlane(plane)} />
      )}
      {!empty && <Statistics summary={summary} />}
    </>
  );
}

interface SlicesProps {
  shape: number[];
  plane: Plane;
  onAxes: (axes: Plane["axes"]) => void;
  onPlane: (plane: Plane) => void;
}

function Slices({ shape, plane, onAxes, onPlane }: SlicesProps) {
  const [rows, columns] = plane.axes;
  const options = shape.map((size, axis) => [axis, `axis ${axis} (${size})`] as const);
  const setIndex = (axis: number, text: string) => {
    const index = clamp(Math.round(Number(text)), 0, shape[axis] - 1);
    onPlane({ ...plane, point: plane.point.map((old, at) => (at === axis ? index : old)) });
  };
  if (shape.length < 2) return null;
  return (
    <div class="slices">
      <div class="row">
        <span class="faint">Rows</span>
        <Select
          label="Rows"
          value={rows}
          options={options}
          onChange={(axis) => onAxes([axis, axis === columns ? rows : columns])}
        />
        <span class="faint">Columns</span>
        <Select
          label="Columns"
          value={columns}
          options={options}
          onChange={(axis) => onAxes([axis === rows ? columns : rows, axis])}
        />
      </div>
      {shape.map(
        (size, axis) =>
          size > 1 &&
          !plane.axes.includes(axis) && (
            <div key={axis} class="row">
              <span class="faint">Axis {axis}</span>
              {(["range", "number"] as const).map((type) => (
                <input
                  key={type}
                  type={type as "range"}
                  aria-label={`${type === "range" ? "Slice" : "Index"} of axis ${axis}`}
                  min={0}
                  max={size - 1}
                  value={plane.point[axis]}
                  onInput={({ currentTarget }) => setIndex(axis, currentTarget.value)}
                />
              ))}
            </div>
          ),
      )}
    </div>
  );
}

interface EditorProps {
  source: Source;
  point: number[];
  onFork: () => void;
}

function Editor({ source, point, onFork }: EditorProps) {
  const store = useStore();
  const [scope, setScope] = useState("element");
  const [text, setText] = useState("");
  const scopes = [
    ["element", `Set [${point.join(", ")}] to`],
    ["all", "Set every element to"],
    ["nonfinite", "Set NaN and Inf to"],
  ] as const;
  const fork = async () => {
    onFork();
    const edit = await store.command("fork", { source, point, scope, text });
    if (!edit) return;
    store.tensor.value = edit.source;
    store.notice.value = edit.remark;
  };
  return (
    <Form onSubmit={fork}>
      <Select label="What to edit" value={scope} options={scopes} onChange={setScope} />
      <Field label="New value" value={text} onInput={setText} />
      <button type="submit" title="Go on with this value. The original session stays as it is.">
        Fork
      </button>
    </Form>
  );
}
