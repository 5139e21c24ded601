/** The messages between the browser and `onnxdbg/_ui/workbench/backend.py`. */

/** A node of one graph. The main graph's key is empty, and a body's is such as `#4/body`. */
export interface Spot {
  graph: string;
  index: number;
}

/** One execution of a node. */
export interface Place extends Spot {
  address: string;
  name: string;
  op: string;
}

export interface BreakpointState {
  id: number;
  text: string;
  watch: boolean;
  enabled: boolean;
  /** The nodes that get a dot. */
  spots: Spot[];
}

export interface Setup {
  /** How often the file has been read. It may have changed in between. */
  opened: number;
  files: string[];
  file: string | null;
  dims: Record<string, number | null>;
  error: string | null;
}

export interface State {
  /** Grows with each state, since they may arrive out of order. */
  serial: number;
  /** Changes when another session is shown, as after a fork. */
  epoch: number;
  model: string | null;
  /** False in a saved report, which holds only some planes of some tensors. */
  kernel: boolean;
  /** Null for a report, which has no session. */
  stop: { reason: string; node: Place | null; error: string | null } | null;
  stack: { label: string; graph: string; node: Place | null; shapes: Record<string, string> }[];
  breakpoints: BreakpointState[];
  done: number;
  recorded: number;
  /** The last recorded step, which saves a request after each single step. */
  newest: StepFacts | null;
  /** Changes with each new report, and is 0 before the first. */
  report: number;
  busy: string | null;
  notes: string[];
  edits: string[];
  setup: Setup | null;
}

export interface Progress {
  stage: string;
  done: number;
  total: number | null;
}

export interface OutlineNode {
  name: string;
  op: string;
  category: string;
  inputs: string[];
  outputs: string[];
  /** Its own box, or that of the node it is folded into. */
  box: string;
  parameters: number;
}

export interface Box {
  kind: "node" | "group" | "input" | "output";
  parent: string;
  title: string;
  note: string;
  w: number;
  h: number;
  index?: number;
  rows?: { label: string; text: string; value?: string; role?: string }[];
  value?: string;
  path?: string;
  size?: number;
}

export interface Wire {
  tail: string;
  head: string;
  value: string;
  tail_port: string | null;
  head_port: string | null;
}

export interface Outline {
  key: string;
  trail: { key: string; label: string }[];
  nodes: OutlineNode[];
  boxes: Record<string, Box>;
  groups: Record<string, { children: string[]; wires: Wire[]; dot: string }>;
  /** As the file declares them: a number or a symbol for each axis. */
  shapes: Record<string, string[]>;
}

export interface StepFacts extends Spot {
  address: string;
  seconds: number;
  bytes: number;
  macs: number;
  peak: number;
  nonfinite: boolean;
  shapes: Record<string, string>;
}

export interface Check extends Spot {
  address: string;
  verdict: "agree" | "differ" | "unchecked";
  own: number | null;
  accumulated: number | null;
  shapes: Record<string, string>;
}

export interface Finding {
  kind: string;
  message: string;
  suspect: string | null;
  optimizer: string | null;
  /** The output that is most wrong. */
  value: string | null;
  nodes: Place[];
}

export interface Report {
  ok: boolean;
  counts: Record<string, number>;
  findings: Finding[];
  notes: string[];
  /** How many checks there are to ask for. */
  checked: number;
}

export interface ValueLine {
  name: string;
  role: string;
  /** Type and shape. */
  type: string;
  /** False until the value has been computed. */
  known: boolean;
  summary: string;
}

export interface NodeDetails {
  domain: string;
  /** The version of the operator. Null if onnx does not know it. */
  opset: number | null;
  inputs: ValueLine[];
  outputs: ValueLine[];
  logged: ValueLine[];
  attributes: [string, string][];
  facts: [string, string][];
  roles: string[];
  expandable: boolean;
  log: string[];
  source: { place: string; code: string | null } | null;
  comment: string;
}

/** A value as a node sees it, or the scope if `index` is null. `path` leads into sequences. */
export interface Source {
  graph: string;
  index: number | null;
  name: string;
  path: number[];
}

export interface Side {
  label: string;
  type: string;
  statistics: Record<string, string>;
  histogram: number[];
}

export interface TensorSummary {
  kind: "tensor";
  shape: number[];
  brief: string;
  numeric: boolean;
  editable: boolean;
  axes: [number | null, number | null];
  /** The element to look at first. */
  start: number[];
  sides: Side[];
  /** The ends of the histograms, and of the colours. */
  range: [number, number];
  worst: { index: number[]; why: string } | null;
  remark: string | null;
}

export interface CollectionSummary {
  kind: "collection";
  type: string;
  length: number;
  /** How many rows are sent at a time. */
  page: number;
  enterable: boolean;
  rows: [string, string][];
}

/** A plane through a tensor: the axes of its rows and columns, and a point that lies in it. */
export interface Plane {
  axes: [number | null, number | null];
  point: number[];
}

/** Rows `top` to `bottom` and columns `left` to `right`, the ends excluded. */
export type Region = [top: number, bottom: number, left: number, right: number];

/** A region reduced to `height` by `width` blocks. Each side's float64 grid is a buffer. */
export interface Tile {
  sides: { label: string; region: Region; height: number; width: number }[];
}

export interface Cells {
  top: number;
  left: number;
  /** Whether the plane has more than these. */
  partial: boolean;
  sides: { label: string; rows: string[][] }[];
}

type None = Record<string, never>;

export type Command =
  | "back"
  | "resume_back"
  | "step"
  | "expand"
  | "next"
  | "finish"
  | "resume"
  | "compare"
  | "diagnose";

/** Each request's parameters and reply. */
export interface Requests extends Record<Command, [None, null]> {
  asset: [{ name: string }, null];
  state: [None, State];
  graphs: [None, string[]];
  outline: [{ graph: string; arithmetic: boolean }, Outline];
  steps: [{ start: number }, StepFacts[]];
  report: [None, Report];
  checks: [{ start: number }, Check[]];
  node: [Spot, NodeDetails];
  documentation: [{ domain: string; op: string; opset: number }, string];
  values: [{ filter: string }, { lines: ValueLine[]; total: number }];
  summary: [{ source: Source; start: number }, TensorSummary | CollectionSummary];
  tile: [{ source: Source; plane: Plane; region: Region }, Tile];
  cells: [{ source: Source; plane: Plane }, Cells];
  pause: [None, null];
  travel: [{ step: number }, null];
  goto: [{ address: string }, null];
  toggle_breakpoint: [Spot, null];
  add_breakpoint: [{ kind: string; text: string }, null];
  enable_breakpoint: [{ number: number; enabled: boolean }, null];
  remove_breakpoint: [{ number: number }, null];
  fork: [{ source: Source; point: number[]; scope: string; text: string }, null];
  unfork: [None, null];
  reproduce: [{ finding: number }, string];
  reopen: [{ file: string | null; dims: Record<string, number> }, null];
}

export type Method = keyof Requests;

export interface Request {
  id: string;
  method: Method;
  params: object;
}

export type Message =
  | { id: string; result?: unknown; error?: string }
  | { event: "state"; state: State }
  | { event: "progress"; progress: Progress };

/** How one of the three mounts reaches its data. */
export interface Channel {
  send(request: Request): void;
  /** Returns the function that stops listening. */
  listen(
    onMessage: (message: Message, buffers: DataView[]) => void,
    onLost: () => void,
  ): () => void;
}

export interface MountOptions {
  /** Take the whole height of the host, as in a tab, and not that of a notebook cell. */
  fill: boolean;
}
