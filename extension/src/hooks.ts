import type { RefObject } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import type { Method, Params } from "./channel";
import { type Reply, reason } from "./client";
import { useStore } from "./store";

export interface Answer<M extends Method> extends Partial<Reply<M>> {
  /** The parameters that were answered. They lag behind those asked for. */
  params?: Params<M>;
  error?: string;
  /** Whether a newer answer is on its way. */
  stale?: boolean;
}

/**
 * The kernel's answer, asked for again when the parameters change or the session moves. The old
 * answer stays until the new one is there, and only one request is under way at a time.
 */
export function useRequest<M extends Method>(method: M, params: Params<M> | null): Answer<M> {
  const { client, moment } = useStore();
  const [answer, setAnswer] = useState<Answer<M> & { key?: string }>({});
  const key = JSON.stringify(params) + moment.value;
  const line = useRef({ busy: false, key, next: null as Params<M> | null }).current;
  useLayoutEffect(() => {
    Object.assign(line, { key, next: params });
    if (!params) setAnswer({});
    if (line.busy) return;
    line.busy = true;
    void (async () => {
      while (line.next) {
        const { key, next: asked } = line;
        line.next = null;
        const reply = await client.exchange(method, asked).catch((e) => ({ error: reason(e) }));
        setAnswer({ ...reply, params: asked, key });
      }
      line.busy = false;
    })();
  }, [key]);
  return params ? { ...answer, stale: answer.key !== key } : {};
}

export function useSize(element: RefObject<HTMLElement | null>): { w: number; h: number } {
  const [size, setSize] = useState({ w: 0, h: 0 });
  useLayoutEffect(() => {
    const target = element.current as HTMLElement;
    const update = () => setSize({ w: target.clientWidth, h: target.clientHeight });
    const observer = new ResizeObserver(update);
    observer.observe(target);
    update();
    return () => observer.disconnect();
  }, []);
  return size;
}

/** Follows the pointer until its button is released, with the distance from where it went down. */
export function drag(
  start: PointerEvent,
  move: (dx: number, dy: number, event: PointerEvent) => void,
  end: (event: PointerEvent) => void = () => {},
): void {
  if (start.button !== 0) return;
  const listening = new AbortController();
  const options = { signal: listening.signal };
  const onMove = (event: PointerEvent) =>
    move(event.clientX - start.clientX, event.clientY - start.clientY, event);
  const onEnd = (event: PointerEvent) => {
    listening.abort();
    end(event);
  };
  window.addEventListener("pointermove", onMove, options);
  window.addEventListener("pointerup", onEnd, options);
  window.addEventListener("pointercancel", () => listening.abort(), options);
}

/** Sizes a canvas for the screen's density, and returns a context that draws in CSS pixels. */
export function prepare(canvas: HTMLCanvasElement, w: number, h: number): CanvasRenderingContext2D {
  canvas.width = Math.round(w * devicePixelRatio);
  canvas.height = Math.round(h * devicePixelRatio);
  const context = canvas.getContext("2d") as CanvasRenderingContext2D;
  context.scale(devicePixelRatio, devicePixelRatio);
  return context;
}
