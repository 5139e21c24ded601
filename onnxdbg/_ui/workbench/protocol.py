"""The data that passes between the kernel and the browser.

`python extension/scripts/protocol.py` writes these types, and the signature of each request, to
`extension/src/protocol.ts`.
"""

from typing import Any, Literal, NotRequired, TypedDict

# Which two versions of a value are compared. "finding" is the pair that a finding measured.
View = Literal["identical", "accumulated", "end to end", "finding"]
Axes = tuple[int | None, int | None]
# Rows `top` to `bottom` and columns `left` to `right`, the ends excluded.
Region = tuple[int, int, int, int]


class Spot(TypedDict):
    """A node of one graph. The main graph's key is empty, and a body's is such as `#4/body`."""

    graph: str
    index: int


class Visit(Spot):
    """One execution of a node. `frame` is empty in the main graph, else such as `#4/body[7]/`."""

    frame: str


class Place(Visit):
    """An execution of a node, with the node's address, name and operator."""

    address: str
    name: str
    op: str


class Source(TypedDict):
    """Identifies a value to show, as seen by one execution, or by its frame if `index` is null.

    `path` indexes into sequences. If the value has no such `view`, the nearest one is used.
    """

    graph: str
    frame: str
    index: int | None
    name: str
    path: list[int]
    view: View


class Stop(TypedDict):
    reason: str
    node: Place | None
    error: str | None


class Level(TypedDict):
    """A frame that the session is inside. The nodes before `passed` have run."""

    label: str
    graph: str
    frame: str
    node: Place | None
    passed: int
    shapes: dict[str, str]


class BreakpointState(TypedDict):
    """A breakpoint or a watch. `spots` are the nodes that get a dot in the graph."""

    id: int
    text: str
    watch: bool
    enabled: bool
    spots: list[Spot]


class Busy(TypedDict):
    """Work that is under way. `total` is 0 where nobody knows how much there is."""

    label: str
    detail: str
    done: int
    total: int
    from_python: bool


class Setup(TypedDict):
    """The inputs that a JupyterLab tab runs on. `notice` says that a file has changed since."""

    files: list[str]
    file: str | None
    dims: dict[str, int]
    error: str | None
    notice: str | None


class Change(TypedDict):
    """A fork or a fix that was applied on top of the user's own session."""

    kind: Literal["fork", "fix"]
    text: str


class StepFacts(Visit):
    seconds: float
    bytes: int
    macs: int
    peak: float
    nonfinite: bool
    shapes: dict[str, str]


class State(TypedDict):
    """All that the kernel says without being asked.

    `serial` grows with each state, since they may arrive out of order. `opened`, `epoch` and
    `report` change with the model, the run and the report on show, and are 0 without one.
    `kernel` is false in a saved report, and `stop` is null in any report. `newest` is the last
    recorded step, which saves a request after each single step.
    """

    serial: int
    opened: int
    epoch: int
    report: int
    model: str | None
    kernel: bool
    closed: bool
    busy: Busy | None
    stop: Stop | None
    stack: list[Level]
    breakpoints: list[BreakpointState]
    done: int
    recorded: int
    newest: StepFacts | None
    notes: list[str]
    changes: list[Change]
    setup: Setup | None


class OutlineNode(TypedDict):
    """A node of the graph. `box` is the id of its box, or of the box that it is folded into."""

    name: str
    op: str
    module: str
    category: str
    inputs: list[str]
    outputs: list[str]
    box: str
    parameters: int


class BoxRow(TypedDict):
    label: str
    text: str
    value: NotRequired[str]
    role: NotRequired[str]


class Box(TypedDict):
    kind: Literal["node", "group", "input", "output"]
    parent: str
    title: str
    note: str
    w: int
    h: int
    index: NotRequired[int]
    rows: NotRequired[list[BoxRow]]
    value: NotRequired[str]
    path: NotRequired[str]
    size: NotRequired[int]


class Wire(TypedDict):
    """The part of an edge that lies within one group.

    If an end is a group, its port names the point inside that group where the edge continues.
    """

    tail: str
    head: str
    value: str
    tail_port: str | None
    head_port: str | None


class GroupLayout(TypedDict):
    children: list[str]
    wires: list[Wire]
    dot: str


class Crumb(TypedDict):
    """One step of the breadcrumb trail to a body. `loop` is true if that graph has iterations."""

    key: str
    label: str
    loop: bool


class Outline(TypedDict):
    """The static structure of one graph. `shapes` are the declared ones, with symbols."""

    key: str
    trail: list[Crumb]
    nodes: list[OutlineNode]
    boxes: dict[str, Box]
    groups: dict[str, GroupLayout]
    shapes: dict[str, list[str]]


class Check(Visit):
    verdict: Literal["agree", "differ", "unchecked"]
    own: float | None
    accumulated: float | None
    provider: str | None
    shapes: dict[str, str]


class Code(TypedDict):
    place: str
    code: str | None


class Finding(TypedDict):
    """A finding. `tensor` is the value that it is about, if that can be shown."""

    kind: str
    message: str
    suspect: str | None
    optimizer: str | None
    remedy: str | None
    nodes: list[Place]
    source: Code | None
    tensor: Source | None
    reproducible: bool


class Outcome(TypedDict):
    """How far two models are apart. `plots` are SVG, and `target` is what a repair would aim at."""

    lines: list[str]
    plots: list[str]
    target: str | None


class Report(TypedDict):
    """A report without its per-node checks. `checked` is how many of those can be requested."""

    ok: bool
    outcome: Outcome | None
    counts: dict[str, int]
    findings: list[Finding]
    notes: list[str]
    checked: int
    sides: str
    providers: dict[str, int]


class ValueLine(TypedDict):
    """One line in a list of values. `known` is true if the value can be opened."""

    name: str
    role: str
    type: str
    known: bool
    summary: str


class ValueList(TypedDict):
    lines: list[ValueLine]
    total: int


class NodeDetails(TypedDict):
    """The content of the Node panel.

    `execution` names the execution shown. If it has not run, `remark` says so and `nearest` is one
    that has. `opset` is null for an operator that onnx does not define.
    """

    execution: str
    remark: str | None
    nearest: Place | None
    domain: str
    opset: int | None
    inputs: list[ValueLine]
    outputs: list[ValueLine]
    logged: list[ValueLine]
    attributes: list[tuple[str, str]]
    facts: list[tuple[str, str]]
    roles: list[str]
    expandable: bool
    log: list[str]
    source: Code | None
    comment: str


class Side(TypedDict):
    label: str
    type: str
    statistics: dict[str, str]
    histogram: list[int]


class Worst(TypedDict):
    index: list[int]
    why: str


class TensorSummary(TypedDict):
    """Statistics of a tensor on one or two sides.

    `shape` is large enough for both sides. `start` is the element to show first, and `range` holds
    the ends of the histograms.
    """

    kind: Literal["tensor"]
    shape: list[int]
    brief: str
    numeric: bool
    axes: Axes
    start: list[int]
    sides: list[Side]
    range: tuple[float, float]
    worst: Worst | None


class CollectionSummary(TypedDict):
    """One page of a sequence or a map. `page` is how many rows are sent at a time."""

    kind: Literal["collection"]
    type: str
    length: int
    page: int
    enterable: bool
    rows: list[tuple[str, str]]


class Choice(TypedDict):
    """A view that the user can choose for a value, with the error between its two sides.

    `error` is the norm of their difference over that of the side `relative_to`.
    """

    view: View
    label: str
    help: str
    error: str
    relative_to: str


class Summary(TypedDict):
    """The content of the Tensor panel. `view` says which of the `views` is shown."""

    execution: str
    view: View
    views: list[Choice]
    remark: str | None
    notes: list[str]
    editable: bool
    content: TensorSummary | CollectionSummary


class Plane(TypedDict):
    """A plane through a tensor: the axes of its rows and columns, and a point that lies in it."""

    axes: Axes
    point: list[int]


class TileSide(TypedDict):
    """One side of a tile: `rows` by `columns` elements, reduced to `height` by `width` blocks."""

    label: str
    rows: int
    columns: int
    height: int
    width: int


class Tile(TypedDict):
    """A downsampled region of a plane. Each side's blocks come in a buffer of float64."""

    region: Region
    sides: list[TileSide]


class CellSide(TypedDict):
    """One side's elements as text. An element that only the other side has is null."""

    label: str
    rows: list[list[str | None]]


class Cells(TypedDict):
    """A few exact elements of a plane. `partial` is true if the plane has more."""

    top: int
    left: int
    partial: bool
    sides: list[CellSide]


class Edit(TypedDict):
    """The reply to an edit: where the fork has the new value, and a remark for the user."""

    source: Source
    remark: str | None


class Request(TypedDict):
    id: str
    method: str
    params: dict[str, Any]


class Reply(TypedDict):
    id: str
    result: NotRequired[Any]
    error: NotRequired[str]


class Announcement(TypedDict):
    state: State
