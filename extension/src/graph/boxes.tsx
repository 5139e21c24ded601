/** The boxes of the graph. Their sizes come from `onnxdbg/_ui/workbench/boxes.py`. */

import { lab } from "d3-color";
import { addressOf } from "../format";
import { CATEGORIES } from "../metrics";
import type { Outline, Spot } from "../protocol";
import { useStore } from "../store";
import { HEADER, type Placed } from "./layout";

const [TITLE, ROW, RADIUS] = [26, 16, 6];
const UNCOLOURED = "var(--neutral)";

export interface Marks {
  current: boolean;
  selected: boolean;
  faulty: boolean;
  /** Whether the breakpoint is enabled, if there is one. */
  dot: boolean | undefined;
  colour?: string | null;
  figure?: string | null;
}

function classes(base: string, { current, selected, faulty }: Marks): string {
  const marks = Object.entries({ current, selected, faulty }).filter(([, on]) => on);
  return [base, ...marks.map(([name]) => name)].join(" ");
}

function inkOn(colour: string): string {
  if (colour === UNCOLOURED) return "var(--text)";
  return lab(colour).l > 58 ? "#14171c" : "#fff";
}

function roundedTop(w: number, h: number, r: number): string {
  return `M0 ${h}V${r}q0 ${-r} ${r} ${-r}H${w - r}q${r} 0 ${r} ${r}V${h}z`;
}

/** The ring of the current or the selected box, and the badge of a fault. */
function Ring({ w, h, current, selected, faulty }: Marks & { w: number; h: number }) {
  return (
    <>
      {(current || selected || faulty) && (
        <rect class="ring" x={-3.5} y={-3.5} width={w + 7} height={h + 7} rx={RADIUS + 3} />
      )}
      {current && <path class="pointer" d={`M-19 ${Math.min(h, TITLE) / 2 - 6}l9 6-9 6z`} />}
      {faulty && (
        <g class="badge" transform={`translate(${w + 1} -1)`}>
          <circle r={7.5} />
          <path d="M0-3.8v4.2M0 3.3v.4" />
        </g>
      )}
    </>
  );
}

function Dot({ dot, spot }: { dot: boolean | undefined; spot?: Spot }) {
  const store = useStore();
  if (!store.drivable.value || (!spot && dot === undefined)) return null;
  const onClick = (event: MouseEvent) => {
    if (!spot) return;
    event.stopPropagation();
    store.toggleBreakpoint(spot);
  };
  const kind = dot === undefined ? "unset" : dot ? "set" : "disabled";
  return (
    <circle class={`dot ${kind}`} r={5.5} onClick={onClick}>
      <title>{spot ? "Breakpoint (F9)" : "Holds a breakpoint"}</title>
    </circle>
  );
}

export function NodeBox({
  placed,
  outline,
  ...marks
}: Marks & { placed: Placed; outline: Outline }) {
  const store = useStore();
  const { x, y, w, h, box } = placed;
  const spot = { graph: outline.key, index: box.index as number };
  const node = outline.nodes[spot.index];
  const address = addressOf(spot.graph, spot.index);
  const rows = box.rows ?? [];
  const byOperator = store.colour.value === "operator";
  const fill = byOperator ? CATEGORIES[node.category] : (marks.colour ?? UNCOLOURED);
  const select = () => {
    store.select(spot);
    if (store.tab.value !== "Tensor") store.tab.value = "Node";
  };
  const enter = (role?: string) =>
    role && store.attempt(store.navigator.enter(`${address}/${role}`));
  return (
    <g
      class={classes("node", marks)}
      transform={`translate(${x} ${y})`}
      data-node={node.name || address}
      onClick={select}
      onDblClick={() => enter(rows.find((row) => row.role)?.role)}
    >
      <title>{[node.name || address, marks.figure].filter(Boolean).join("\n")}</title>
      <rect class="card" width={w} height={h} rx={RADIUS} />
      {rows.length ? (
        <path d={roundedTop(w, TITLE, RADIUS)} style={{ fill }} />
      ) : (
        <rect width={w} height={h} rx={RADIUS} style={{ fill }} />
      )}
      <g style={{ fill: inkOn(fill) }}>
        <text
          class="title"
          x={box.note ? 11 : w / 2}
          y={17}
          text-anchor={box.note ? "start" : "middle"}
        >
          {box.title}
        </text>
        <text class="note" x={w - 10} y={17}>
          {box.note}
        </text>
      </g>
      {rows.map(({ label, text, role }, at) => (
        <g
          key={at}
          class={role ? "entry inner" : "entry"}
          onDblClick={(event) => {
            if (role) event.stopPropagation();
            enter(role);
          }}
        >
          <rect x={1} y={TITLE + 2 + at * ROW} width={w - 2} height={ROW} />
          <text class="label" x={9} y={TITLE + 13.5 + at * ROW}>
            {label}
          </text>
          <text x={w - 9} y={TITLE + 13.5 + at * ROW} text-anchor="end">
            {text}
          </text>
        </g>
      ))}
      <Ring w={w} h={h} {...marks} />
      <Dot dot={marks.dot} spot={spot} />
    </g>
  );
}

type FoldedProps = Marks & { host: Placed; row: number; spot: Spot; name: string; op: string };

/** Lies over the rows of the node that it is folded into. */
export function FoldedNode({ host, row, spot, name, op, ...marks }: FoldedProps) {
  const store = useStore();
  const [w, h] = [Math.max(host.w - 12, op.length * 7 + 16), ROW + 4];
  const [x, y] = [host.x + (host.w - w) / 2, host.y + TITLE + 2 + row * (h + 9)];
  return (
    <g
      class={classes("node folded", marks)}
      transform={`translate(${x} ${y})`}
      data-node={name}
      onClick={() => store.select(spot)}
    >
      <title>{name}</title>
      <rect class="card" width={w} height={h} rx={RADIUS} />
      <text class="title" x={w / 2} y={14} text-anchor="middle">
        {op}
      </text>
      <Ring w={w} h={h} {...marks} />
      <Dot dot={marks.dot} spot={spot} />
    </g>
  );
}

/** An open group's background, which lies below the edges. */
export function GroupFrame({ placed: { x, y, w, h }, depth }: { placed: Placed; depth: number }) {
  return (
    <rect class={depth % 2 ? "frame nested" : "frame"} x={x} y={y} width={w} height={h} rx={9} />
  );
}

type GroupProps = Marks & { placed: Placed; onToggle: (id: string) => void };

export function GroupBox({ placed, onToggle, ...marks }: GroupProps) {
  const { id, x, y, w, h, box, open } = placed;
  if (open) {
    return (
      <g
        class="group open"
        transform={`translate(${x} ${y})`}
        data-open-group={box.path}
        onClick={() => onToggle(id)}
      >
        <title>{box.path}</title>
        <path class="header" d={roundedTop(w, HEADER, 9)} />
        <path class="chevron" d="M10 10.5l3.5 3.5 3.5-3.5" />
        <text class="title" x={24} y={16}>
          {box.title}
        </text>
      </g>
    );
  }
  const ink = marks.colour ? { "--text": inkOn(marks.colour), "--faint": inkOn(marks.colour) } : {};
  return (
    <g
      class={classes("group", marks)}
      transform={`translate(${x} ${y})`}
      data-group={box.path}
      onClick={() => onToggle(id)}
    >
      <title>{box.path}</title>
      <rect class="card behind" x={4} y={3} width={w - 8} height={h} rx={8} />
      <rect class="card" width={w} height={h} rx={8} style={{ fill: marks.colour ?? "" }} />
      <g style={ink}>
        <path class="chevron" d={`M12 ${h / 2 - 3.5}l3.5 3.5-3.5 3.5`} />
        <text class="title" x={26} y={18}>
          {box.title}
        </text>
        <text class="count" x={26} y={32}>
          {marks.figure ?? box.note}
        </text>
      </g>
      <Ring w={w} h={h} {...marks} />
      <Dot dot={marks.dot} />
    </g>
  );
}

export function ValueBox({ placed, outline }: { placed: Placed; outline: Outline }) {
  const store = useStore();
  const { x, y, w, h, box } = placed;
  const name = box.value as string;
  const inspect = () => {
    const end = box.kind === "input" ? "inputs" : "outputs";
    const index = outline.nodes.findIndex((node) => node[end].includes(name));
    const at = { graph: outline.key, frame: store.navigator.frame.value };
    // A saved report holds few tensors, and the node's panel says which.
    if (store.state.value?.kernel) {
      store.inspect({ ...at, index: index < 0 ? null : index }, name);
    } else if (index >= 0) {
      store.select({ graph: outline.key, index });
      store.tab.value = "Node";
    }
  };
  return (
    <g class="value" transform={`translate(${x} ${y})`} data-value={name} onClick={inspect}>
      <title>{name}</title>
      <rect width={w} height={h} rx={h / 2} />
      <text x={w / 2} y={15} text-anchor="middle">
        {box.title}
      </text>
    </g>
  );
}
