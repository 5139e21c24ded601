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
    pin.current = toScene(left, top);
    setZoom(clamp(wanted, 0.02, 3));
  };
  const fit = ({ w, h }: Scene) =>
    zoomTo(Math.min(1, (size.w - 2 * MARGIN) / w, (size.h - 2 * MARGIN) / h));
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
    if (focus.how === "hold" && pin.current) scrollTo({ ...pin.current, x, y: box.y });
    else if (!across || !along) scrollTo({ x, y, left: size.w / 2, top: size.h * 0.4 });
    pin.current = null;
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
              <Picture scene={scene} onToggle={toggle} />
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
          <IconButton icon="fit" label="Fit the graph" onClick={() => fit(scene)} />
          {current && (
            <IconButton
              icon="locate"
              label="Show the current node"
              onClick={() => {
                zoomTo(Math.max(zoom, 1));
                store.reveal(current);
              }}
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
