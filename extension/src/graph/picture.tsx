/** Draws a scene. Nothing here moves a box, so a step only repaints. */

import { useMemo } from "preact/hooks";
import { addressOf } from "../format";
import { indexInFrame, indexWithin } from "../frames";
import { UNKNOWN } from "../metrics";
import type { Visit } from "../protocol";
import { useStore } from "../store";
import { FoldedNode, GroupBox, GroupFrame, type Marks, NodeBox, ValueBox } from "./boxes";
import { groupsAround, type Placed, type Route, type Scene, shownFor } from "./layout";
import { LargeTitles, largeTitles } from "./titles";

interface Props {
  scene: Scene;
  /** How much larger the titles of groups must be to be read. */
  grow: number;
  onToggle: (id: string) => void;
}

export function Picture({ scene, grow, onToggle }: Props) {
  const store = useStore();
  const { outline } = scene;
  const state = store.state.value;
  const metrics = store.metrics.value;
  const indexOf = (visit: Visit | null | undefined) =>
    visit ? indexInFrame(outline.key, store.navigator.frame.value, visit) : -1;
  const boxOf = (index: number) => index >= 0 && shownFor(scene, outline.nodes[index].box).id;
  const current = state?.busy ? -1 : indexOf(state?.stop?.node);
  const selected = indexOf(store.navigator.selected.value);
  const failed = state?.stop?.reason === "error";

  const dots = new Map<string, boolean>();
  const dotted = new Map<number, boolean>();
  for (const { spots, enabled } of state?.breakpoints ?? []) {
    for (const index of spots
      .map((spot) => indexWithin(outline.key, spot))
      .filter((index) => index >= 0)) {
      const { box } = outline.nodes[index];
      dotted.set(index, enabled || !!dotted.get(index));
      for (const id of [box, ...groupsAround(outline, box)])
        dots.set(id, enabled || !!dots.get(id));
    }
  }
  const [currentBox, selectedBox] = [boxOf(current), boxOf(selected)];
  const marksOf = ({ id, box }: Placed): Marks => {
    const is = (index: number, shown: string | false) =>
      box.kind === "group" ? shown === id : box.index === index;
    const figures = metrics?.boxes.get(id) ?? UNKNOWN;
    return {
      current: is(current, currentBox),
      selected: is(selected, selectedBox),
      faulty: figures.faulty || (failed && is(current, currentBox)),
      dot: dots.get(id),
      colour: store.colouring.value.colour(figures),
      figure: store.colouring.value.text(figures),
    };
  };

  const boxes = [...scene.boxes.values()];
  const node = outline.nodes[selected];
  const traced = new Set(node ? [...node.inputs, ...node.outputs] : []);
  // A node that is folded into another appears on it while it is current or selected.
  const folded = [...new Set([current, selected])].filter(
    (index) =>
      index >= 0 &&
      outline.nodes[index].box !== `n${index}` &&
      scene.boxes.has(outline.nodes[index].box),
  );
  return (
    <g class={grow > 1 ? "distant" : ""}>
      {boxes.map(
        (placed) =>
          placed.open && (
            <GroupFrame
              key={placed.id}
              placed={placed}
              depth={groupsAround(outline, placed.id).length}
            />
          ),
      )}
      {scene.routes.map((route, at) => {
        const { value, head } = route.wire;
        const kind = traced.has(value)
          ? " traced"
          : metrics?.computed.has(value)
            ? " computed"
            : "";
        const arrow = scene.boxes.get(head)?.open === false;
        return <Edge key={at} route={route} kind={kind} arrow={arrow} />;
      })}
      <ShapeLabels scene={scene} shapes={metrics?.shapes} />
      {boxes.map((placed) => {
        const { id, box } = placed;
        if (box.kind === "group") {
          return <GroupBox key={id} placed={placed} {...marksOf(placed)} onToggle={onToggle} />;
        }
        if (box.kind !== "node") return <ValueBox key={id} placed={placed} outline={outline} />;
        return <NodeBox key={id} placed={placed} outline={outline} {...marksOf(placed)} />;
      })}
      {folded.map((index, at) => (
        <FoldedNode
          key={index}
          host={shownFor(scene, outline.nodes[index].box)}
          row={at && currentBox === selectedBox ? 1 : 0}
          spot={{ graph: outline.key, index }}
          name={outline.nodes[index].name || addressOf(outline.key, index)}
          op={outline.nodes[index].op}
          current={index === current}
          selected={index === selected}
          faulty={!!metrics?.nodes.get(index)?.faulty || (failed && index === current)}
          dot={dotted.get(index)}
        />
      ))}
      <LargeTitles titles={largeTitles(boxes, grow)} boxes={boxes} />
    </g>
  );
}

function Edge({ route, kind, arrow }: { route: Route; kind: string; arrow: boolean }) {
  const shape = useMemo(() => {
    const [start, ...rest] = route.points.map(([x, y]) => `${x.toFixed(1)} ${y.toFixed(1)}`);
    const [[x0, y0], [x, y]] = route.points.slice(-2);
    // Not a transform, of which hundreds would slow down every repaint.
    const angle = Math.atan2(y - y0, x - x0);
    const barb = (turn: number) => [x - 7 * Math.cos(angle + turn), y - 7 * Math.sin(angle + turn)];
    return (
      <>
        <path d={`M${start}C${rest.join(" ")}`} />
        {arrow && <polygon points={`${x},${y} ${barb(0.45)} ${barb(-0.45)}`} />}
      </>
    );
  }, [route]);
  return <g class={`edge${kind}`}>{shape}</g>;
}

/** One label below each box for each value that leaves it, as long as there is room. */
function ShapeLabels({ scene, shapes }: { scene: Scene; shapes?: Map<string, string> }) {
  const labels = new Map<string, { x: number; y: number; text: string }>();
  for (const { wire, points } of scene.routes) {
    const text = shapes?.get(wire.value);
    const tail = scene.boxes.get(wire.tail);
    if (!text || !tail || tail.open) continue;
    const [[x0, y0], [x1, y1]] = points;
    const y = tail.y + tail.h + 15;
    const x = x0 + 5 + Math.max(0, Math.min(20, ((x1 - x0) / Math.max(1, y1 - y0)) * 13));
    const key = wire.tail + wire.value;
    if (x > (labels.get(key)?.x ?? -1)) labels.set(key, { x, y, text });
  }
  const taken = new Map<number, number>();
  const placed = [...labels].sort((a, b) => a[1].x - b[1].x);
  return (
    <g class="shapes">
      {placed.map(([key, { x, y, text }]) => {
        if (x < (taken.get(y) ?? -1)) return null;
        taken.set(y, x + text.length * 5.6 + 4);
        return (
          <text key={key} x={x} y={y}>
            {text}
          </text>
        );
      })}
    </g>
  );
}
