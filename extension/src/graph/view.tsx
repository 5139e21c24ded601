import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { Hint, IconButton } from "../controls";
import { clamp } from "../format";
import { drag, useSize } from "../hooks";
import { useStore } from "../store";
import { HEADER, type Scene, shownFor } from "./layout";
import { Legend } from "./legend";
import { Minimap } from "./minimap";
import { Picture } from "./picture";
import { Whereabouts } from "./whereabouts";

const MARGIN = 36;
const ZOOM_STEP = 1.25;
/** Below this zoom a node's text cannot be read, and groups get larger titles. */
const LEGIBLE = 0.75;
/** An overview gets no smaller than this, and shows the top of a graph that does not fit. */
const SMALLEST_OVERVIEW = 0.3;

/** A point of the scene, and where in the viewport it is to appear. */
interface Pin {
  x: number;
  y: number;
  left: number;
  top: number;
}

/** The graph scrolls as any page does, so the wheel goes on to the notebook at its ends. */
export function GraphView() {
  const store = useStore();
  const { navigator } = store;
  const viewport = useRef<HTMLDivElement>(null);
  const size = useSize(viewport);
  const [zoom, setZoom] = useState(1);
  const [scene, focus] = [navigator.scene.value, navigator.focus.value];
  const origin = {
    x: Math.max(MARGIN, (size.w - (scene?.w ?? 0) * zoom) / 2),
    y: Math.max(MARGIN, (size.h - (scene?.h ?? 0) * zoom) / 2),
  };
  const pin = useRef<Pin | null>(null);
  const dragged = useRef(false);
  // A zoom that the person chose stays while they step.
  const chosen = useRef(false);

  const view = () => viewport.current as HTMLElement;
  const toScene = (left: number, top: number): Pin => ({
    x: (view().scrollLeft + left - origin.x) / zoom,
    y: (view().scrollTop + top - origin.y) / zoom,
    left,
    top,
  });
  const scrollTo = ({ x, y, left, top }: Pin) =>
    view().scrollTo(origin.x + x * zoom - left, origin.y + y * zoom - top);
  const zoomTo = (wanted: number, left = size.w / 2, top = size.h / 2) => {
    chosen.current = true;
    moveTo(toScene(left, top), clamp(wanted, 0.02, 3));
  };
  const moveTo = (to: Pin, wanted = zoom) => {
    if (wanted === zoom) return scrollTo(to);
    pin.current = to;
    setZoom(wanted);
  };
  const fitting = ({ w, h }: Scene) =>
    Math.min(1, (size.w - 2 * MARGIN) / w, (size.h - 2 * MARGIN) / h);
  const toggle = (group: string) => {
    const { x, y, w } = shownFor(scene as Scene, group);
    const corner = toScene(0, 0);
    const left = clamp((x + w / 2 - corner.x) * zoom, size.w / 4, (size.w * 3) / 4);
    const top = clamp((y - corner.y) * zoom, MARGIN, size.h * 0.6);
    pin.current = { x, y, left, top };
    store.attempt(navigator.toggle(group));
  };

  useLayoutEffect(() => {
    if (pin.current) scrollTo(pin.current);
    pin.current = null;
  }, [zoom]);
  useLayoutEffect(() => {
    if (!scene || !focus || !size.w) return;
    const box = shownFor(scene, focus.box);
    const [x, y] = [box.x + box.w / 2, box.y + HEADER / 2];
    const [from, to] = [toScene(8, MARGIN), toScene(size.w - 8, size.h - 2 * MARGIN)];
    const across = box.x >= from.x && box.x + box.w <= to.x;
    const along = box.y >= from.y && box.y + box.h <= to.y;
    const held = focus.how === "hold" && pin.current;
    const middle = { x, y, left: size.w / 2, top: size.h * 0.4 };
    const closer = zoom < LEGIBLE && (focus.how === "reveal" || !chosen.current) ? 1 : zoom;
    pin.current = null;
    if (focus.how === "overview") {
      const folded = [...scene.boxes.values()].some(({ box, open }) => box.size && !open);
      const wanted = folded ? Math.max(fitting(scene), SMALLEST_OVERVIEW) : 1;
      chosen.current = false;
      moveTo({ x: folded ? scene.w / 2 : x, y: 0, left: size.w / 2, top: MARGIN }, wanted);
    } else if (held) moveTo({ ...held, x, y: box.y }, box.open ? closer : zoom);
    else if (!across || !along || closer !== zoom) moveTo(middle, closer);
  }, [focus, size.w > 0]);

  const onWheel = (event: WheelEvent) => {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    const { left, top } = view().getBoundingClientRect();
    const factor = Math.exp(-clamp(event.deltaY, -25, 25) / 120);
    zoomTo(zoom * factor, event.clientX - left, event.clientY - top);
  };
  const onPointerDown = (event: PointerEvent) => {
    const { scrollLeft, scrollTop } = view();
    dragged.current = false;
    if (event.pointerType === "touch") return;
    drag(event, (dx, dy) => {
      dragged.current ||= Math.hypot(dx, dy) > 4;
      if (dragged.current) view().scrollTo(scrollLeft - dx, scrollTop - dy);
    });
  };

  const current = store.state.value?.stop?.node;
  return (
    <div class="graph">
      <div
        class="viewport"
        ref={viewport}
        onWheel={onWheel}
        onPointerDown={onPointerDown}
        onClickCapture={(event) => dragged.current && event.stopPropagation()}
      >
        {scene && (
          <svg
            class="picture"
            aria-label="Graph"
            width={Math.floor(scene.w * zoom + 2 * origin.x)}
            height={Math.floor(scene.h * zoom + 2 * origin.y)}
          >
            <g transform={`translate(${Math.round(origin.x)} ${origin.y}) scale(${zoom})`}>
              <Picture scene={scene} grow={Math.max(1, LEGIBLE / zoom)} onToggle={toggle} />
            </g>
          </svg>
        )}
      </div>
      {!scene && !store.failure.value && <Hint>Laying out the graph…</Hint>}
      {scene && (scene.w * zoom > size.w || scene.h * zoom > size.h) && (
        <Minimap
          scene={scene}
          viewport={view()}
          visible={() => [toScene(0, 0), toScene(size.w, size.h)]}
          onMove={(x, y) => scrollTo({ x, y, left: size.w / 2, top: size.h / 2 })}
        />
      )}
      {scene && (
        <div class="graph-tools">
          <IconButton icon="plus" label="Zoom in" onClick={() => zoomTo(zoom * ZOOM_STEP)} />
          <IconButton icon="minus" label="Zoom out" onClick={() => zoomTo(zoom / ZOOM_STEP)} />
          <IconButton icon="fit" label="Fit the graph" onClick={() => zoomTo(fitting(scene))} />
          {current && (
            <IconButton
              icon="locate"
              label="Show the current node"
              onClick={() => store.reveal(current)}
            />
          )}
          <IconButton
            icon="fold"
            label="Fold all groups"
            onClick={() => store.attempt(navigator.foldAll())}
          />
          {store.live.value && (
            <IconButton
              icon="shapes"
              label="Draw shape arithmetic"
              pressed={navigator.arithmetic.value}
              onClick={() => store.attempt(navigator.toggleArithmetic())}
            />
          )}
        </div>
      )}
      {scene && <Whereabouts scene={scene} onFold={toggle} />}
      <Legend />
    </div>
  );
}
