import { useEffect, useMemo, useState } from "preact/hooks";
import { clamp } from "../format";
import { drag } from "../hooks";
import { useStore } from "../store";
import { type Scene, shownFor } from "./layout";

const [WIDEST, TALLEST, NARROWEST] = [110, 150, 44];

interface Props {
  scene: Scene;
  viewport: HTMLElement;
  /** The corners of what the viewport shows. */
  visible: () => { x: number; y: number }[];
  onMove: (x: number, y: number) => void;
}

export function Minimap({ scene, viewport, visible, onMove }: Props) {
  const store = useStore();
  const [, setScrolls] = useState(0);
  useEffect(() => {
    const redraw = () => setScrolls((scrolls) => scrolls + 1);
    viewport.addEventListener("scroll", redraw);
    redraw();
    return () => viewport.removeEventListener("scroll", redraw);
  }, [viewport]);

  const scale = Math.min(WIDEST / scene.w, TALLEST / scene.h);
  // Models are far taller than wide, so a true scale would leave only a line.
  const [w, h] = [Math.max(NARROWEST, scene.w * scale), Math.max(NARROWEST, scene.h * scale)];
  const [sx, sy] = [w / scene.w, h / scene.h];
  const boxes = useMemo(() => {
    const closed = [...scene.boxes.values()].filter((box) => !box.open);
    return closed.map((b) => `M${b.x * sx} ${b.y * sy}h${b.w * sx}v${b.h * sy}h${-b.w * sx}z`);
  }, [scene]);
  const dot = (id: string, kind: string) => {
    const box = shownFor(scene, id);
    const [cx, cy] = [(box.x + box.w / 2) * sx, (box.y + box.h / 2) * sy];
    return <circle key={kind + id} class={kind} cx={cx} cy={cy} r={3} />;
  };
  const faulty = [...scene.boxes.values()].filter(
    (box) => !box.open && store.metrics.value?.boxes.get(box.id)?.faulty,
  );
  const current = store.state.value?.stop?.node;
  const [from, to] = visible().map(({ x, y }) => [clamp(x * sx, 0, w), clamp(y * sy, 0, h)]);
  const onPointerDown = (event: PointerEvent) => {
    const { left, top } = (event.currentTarget as Element).getBoundingClientRect();
    const move = (at: PointerEvent) => onMove((at.clientX - left) / sx, (at.clientY - top) / sy);
    move(event);
    drag(event, (_dx, _dy, moved) => move(moved));
  };
  return (
    <div class="minimap">
      <svg aria-label="Minimap" width={w} height={h} onPointerDown={onPointerDown}>
        <path d={boxes.join("")} />
        <rect x={from[0]} y={from[1]} width={to[0] - from[0]} height={to[1] - from[1]} rx={2} />
        {faulty.map((box) => dot(box.id, "faulty"))}
        {current?.graph === scene.outline.key &&
          dot(scene.outline.nodes[current.index].box, "current")}
      </svg>
    </div>
  );
}
