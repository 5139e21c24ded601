// Written by scripts/protocol.py from onnxdbg/_ui/workbench/protocol.py. Do not edit.

export type View = "identical" | "accumulated" | "end to end" | "finding";

export type Axes = [number | null, number | null];

export type Region = [number, number, number, number];

/** A node of one graph. The main graph's key is empty, and a body's is such as `#4/body`. */
export interface Spot {
  graph: string;
  index: number;
}

/** One execution of a node. `frame` is empty in the main graph, else such as `#4/body[7]/`. */
export interface Visit {
  graph: string;
  index: number;
  frame: string;
}

/** An execution of a node, with the node's address, name and operator. */
export interface Place {
  graph: string;
  index: number;
  frame: string;
  address: string;
  name: string;
  op: string;
}

/** Identifies a value to show, as seen by one execution, or by its frame if `index` is null. `path` indexes into sequences. If the value has no such `view`, the nearest one is used. */
export interface Source {
  graph: string;
  frame: string;
  index: number | null;
  name: string;
  path: Array<number>;
  view: View;
}

export interface Stop {
  reason: string;
  node: Place | null;
  error: string | null;
}

/** A frame that the session is inside. The nodes before `passed` have run. */
export interface Level {
  label: string;
  graph: string;
  frame: string;
  node: Place | null;
  passed: number;
  shapes: Record<string, string>;
}

/** A breakpoint or a watch. `spots` are the nodes that get a dot in the graph. */
export interface BreakpointState {
  id: number;
  text: string;
  watch: boolean;
  enabled: boolean;
  spots: Array<Spot>;
}

/** Work that is under way. `total` is 0 where nobody knows how much there is. */
export interface Busy {
  label: string;
  detail: string;
  done: number;
  total: number;
  from_python: boolean;
}

/** The inputs that a JupyterLab tab runs on. `notice` says that a file has changed since. */
export interface Setup {
  files: Array<string>;
  file: string | null;
  dims: Record<string, number>;
  error: string | null;
  notice: string | null;
}

/** A fork or a fix that was applied on top of the user's own session. */
export interface Change {
  kind: "fork" | "fix";
  text: string;
}

export interface StepFacts {
  graph: string;
  index: number;
  frame: string;
  seconds: number;
  bytes: number;
  macs: number;
  peak: number;
  nonfinite: boolean;
  shapes: Record<string, string>;
}

/** All that the kernel says without being asked. `serial` grows with each state, since they may arrive out of order. `opened`, `epoch` and `report` change with the model, the run and the report on show, and are 0 without one. `kernel` is false in a saved report, and `stop` is null in any report. `newest` is the last recorded step, which saves a request after each single step. */
export interface State {
  serial: number;
  opened: number;
  epoch: number;
  report: number;
  model: string | null;
  kernel: boolean;
  closed: boolean;
  busy: Busy | null;
  stop: Stop | null;
  stack: Array<Level>;
  breakpoints: Array<BreakpointState>;
  done: number;
  recorded: number;
  newest: StepFacts | null;
  notes: Array<string>;
  changes: Array<Change>;
  setup: Setup | null;
}

/** A node of the graph. `box` is the id of its box, or of the box that it is folded into. */
export interface OutlineNode {
  name: string;
  op: string;
  module: string;
  category: string;
  inputs: Array<string>;
  outputs: Array<string>;
  box: string;
  parameters: number;
}

export interface BoxRow {
  label: string;
  text: string;
  value?: string;
  role?: string;
}

export interface Box {
  kind: "node" | "group" | "input" | "output";
  parent: string;
  title: string;
  note: string;
  w: number;
  h: number;
  index?: number;
  rows?: Array<BoxRow>;
  value?: string;
  path?: string;
  size?: number;
}

/** The part of an edge that lies within one group. If an end is a group, its port names the point inside that group where the edge continues. */
export interface Wire {
  tail: string;
  head: string;
  value: string;
  tail_port: string | null;
  head_port: string | null;
}

export interface GroupLayout {
  children: Array<string>;
  wires: Array<Wire>;
  dot: string;
}

/** One step of the breadcrumb trail to a body. `loop` is true if that graph has iterations. */
export interface Crumb {
  key: string;
  label: string;
  loop: boolean;
}

/** The static structure of one graph. `shapes` are the declared ones, with symbols. */
export interface Outline {
  key: string;
  trail: Array<Crumb>;
  nodes: Array<OutlineNode>;
  boxes: Record<string, Box>;
  groups: Record<string, GroupLayout>;
  shapes: Record<string, Array<string>>;
}

export interface Check {
  graph: string;
  index: number;
  frame: string;
  verdict: "agree" | "differ" | "unchecked";
  own: number | null;
  accumulated: number | null;
  provider: string | null;
  shapes: Record<string, string>;
}

export interface Code {
  place: string;
  code: string | null;
}

/** A finding. `tensor` is the value that it is about, if that can be shown. */
export interface Finding {
  kind: string;
  message: string;
  suspect: string | null;
  optimizer: string | null;
  remedy: string | null;
  nodes: Array<Place>;
  source: Code | null;
  tensor: Source | null;
  reproducible: boolean;
}

/** How far two models are apart. `plots` are SVG, and `target` is what a repair would aim at. */
export interface Outcome {
  lines: Array<string>;
  plots: Array<string>;
  target: string | null;
}

/** A report without its per-node checks. `checked` is how many of those can be requested. */
export interface Report {
  ok: boolean;
  outcome: Outcome | null;
  counts: Record<string, number>;
  findings: Array<Finding>;
  notes: Array<string>;
  checked: number;
  sides: string;
  providers: Record<string, number>;
}

/** One line in a list of values. `known` is true if the value can be opened. */
export interface ValueLine {
  name: string;
  role: string;
  type: string;
  known: boolean;
  summary: string;
}

export interface ValueList {
  lines: Array<ValueLine>;
  total: number;
}

/** The content of the Node panel. `execution` names the execution shown. If it has not run, `remark` says so and `nearest` is one that has. `opset` is null for an operator that onnx does not define. */
export interface NodeDetails {
  execution: string;
  remark: string | null;
  nearest: Place | null;
  domain: string;
  opset: number | null;
  inputs: Array<ValueLine>;
  outputs: Array<ValueLine>;
  logged: Array<ValueLine>;
  attributes: Array<[string, string]>;
  facts: Array<[string, string]>;
  roles: Array<string>;
  expandable: boolean;
  log: Array<string>;
  source: Code | null;
  comment: string;
}

export interface Side {
  label: string;
  type: string;
  statistics: Record<string, string>;
  histogram: Array<number>;
}

export interface Worst {
  index: Array<number>;
  why: string;
}

/** Statistics of a tensor on one or two sides. `shape` is large enough for both sides. `start` is the element to show first, and `range` holds the ends of the histograms. */
export interface TensorSummary {
  kind: "tensor";
  shape: Array<number>;
  brief: string;
  numeric: boolean;
  axes: Axes;
  start: Array<number>;
  sides: Array<Side>;
  range: [number, number];
  worst: Worst | null;
}

/** One page of a sequence or a map. `page` is how many rows are sent at a time. */
export interface CollectionSummary {
  kind: "collection";
  type: string;
  length: number;
  page: number;
  enterable: boolean;
  rows: Array<[string, string]>;
}

/** A view that the user can choose for a value, with the error between its two sides. `error` is the norm of their difference over that of the side `relative_to`. */
export interface Choice {
  view: View;
  label: string;
  help: string;
  error: string;
  relative_to: string;
}

/** The content of the Tensor panel. `view` says which of the `views` is shown. */
export interface Summary {
  execution: string;
  view: View;
  views: Array<Choice>;
  remark: string | null;
  notes: Array<string>;
  editable: boolean;
  content: TensorSummary | CollectionSummary;
}

/** A plane through a tensor: the axes of its rows and columns, and a point that lies in it. */
export interface Plane {
  axes: Axes;
  point: Array<number>;
}

/** One side of a tile: `rows` by `columns` elements, reduced to `height` by `width` blocks. */
export interface TileSide {
  label: string;
  rows: number;
  columns: number;
  height: number;
  width: number;
}

/** A downsampled region of a plane. Each side's blocks come in a buffer of float64. */
export interface Tile {
  region: Region;
  sides: Array<TileSide>;
}

/** One side's elements as text. An element that only the other side has is null. */
export interface CellSide {
  label: string;
  rows: Array<Array<string | null>>;
}

/** A few exact elements of a plane. `partial` is true if the plane has more. */
export interface Cells {
  top: number;
  left: number;
  partial: boolean;
  sides: Array<CellSide>;
}

/** The reply to an edit: where the fork has the new value, and a remark for the user. */
export interface Edit {
  source: Source;
  remark: string | null;
}

export interface Request {
  id: string;
  method: string;
  params: Record<string, unknown>;
}

export interface Reply {
  id: string;
  result?: unknown;
  error?: string;
}

export interface Announcement {
  state: State;
}

/** Each request's parameters and reply. */
export interface Requests {
  asset: [{ name: string }, null];
  choose_inputs: [{ file: string | null }, null];
  moved: [{ name: string }, null];
  pause: [Record<string, never>, null];
  resize: [{ dimension: string; size: number | null }, null];
  restart: [Record<string, never>, null];
  state: [Record<string, never>, State];
  add_breakpoint: [{ kind: string; text: string }, null];
  back: [Record<string, never>, null];
  compare: [Record<string, never>, null];
  diagnose: [Record<string, never>, null];
  enable_breakpoint: [{ number: number; enabled: boolean }, null];
  expand: [Record<string, never>, null];
  finish: [Record<string, never>, null];
  fork: [{ source: Source; point: Array<number>; scope: string; text: string }, Edit];
  goto: [{ graph: string; index: number; frame: string }, null];
  next: [Record<string, never>, null];
  probe: [Record<string, never>, null];
  remove_breakpoint: [{ number: number }, null];
  reproduce: [{ finding: number }, string];
  restore: [{ target: string }, null];
  resume: [Record<string, never>, null];
  resume_back: [Record<string, never>, null];
  save_fix: [Record<string, never>, string];
  step: [Record<string, never>, null];
  toggle_breakpoint: [{ graph: string; index: number }, null];
  travel: [{ step: number }, null];
  try_fix: [{ finding: number }, null];
  undo: [Record<string, never>, null];
  cells: [{ source: Source; plane: Plane }, Cells];
  checks: [{ start: number }, Array<Check>];
  documentation: [{ domain: string; op: string; opset: number }, string];
  graphs: [Record<string, never>, Array<string>];
  iterations: [{ graph: string; index: number; frame: string }, number | null];
  node: [{ graph: string; index: number; frame: string }, NodeDetails];
  outline: [{ graph: string; arithmetic: boolean }, Outline];
  report: [Record<string, never>, Report];
  steps: [{ start: number }, Array<StepFacts>];
  summary: [{ source: Source; start: number }, Summary];
  tile: [{ source: Source; plane: Plane; region: Region }, Tile];
  values: [{ graph: string; frame: string; filter: string }, ValueList];
}
