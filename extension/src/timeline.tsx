import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { Swatch } from "./controls";
import { clamp, count, scientific, seconds } from "./format";
import { drag, prepare, useSize } from "./hooks";
import { STATUSES } from "./metrics";
import type { Check, Report, Spot, StepFacts } from "./protocol";
import { useStore } from "./store";

const COLOURS = { time: "#5b8def", accumulated: "#8fa3c488", own: "#0072b2", fault: "#d55e00" };
const NONFINITE = STATUSES.find(({ label }) => label === "NaN or Inf")?.colour ?? "";

interface Slot extends Spot {
  address: string;
  step?: StepFacts;
  check?: Check;
  faulty?: boolean;
}

/** The recorded steps, then those that the report saw, then the main graph's remaining nodes. */
function slotsOf(
  steps: StepFacts[],
  checks: Check[],
  report: Report | null,
  mainNodes: number,
): Slot[] {
  const faults = new Set(
    report?.findings.flatMap(({ nodes }) => nodes.map((node) => node.address)),
  );
  const ahead = new Map(checks.map((check) => [check.address, check]));
  const slots: Slot[] = [];
  let nextInMain = 0;
  const add = (graph: string, index: number, address: string, step?: StepFacts) => {
    slots.push({
      graph,
      index,
      address,
      step,
      check: ahead.get(address),
      faulty: faults.has(address),
    });
    ahead.delete(address);
    if (!graph) nextInMain = index + 1;
  };
  for (const step of steps) add(step.graph, step.index, step.address, step);
  for (const { graph, index, address } of ahead.values()) add(graph, index, address);
  while (nextInMain < mainNodes) add("", nextInMain, `#${nextInMain}`);
  return slots;
}

function paint(context: CanvasRenderingContext2D, w: number, h: number, slots: Slot[]): void {
  const width = w / slots.length;
  const gap = width > 5 ? Math.max(1, width / 2 - 7) : 0;
  const bars = (colour: string, heightOf: (slot: Slot) => number | null) => {
    context.beginPath();
    slots.forEach((slot, at) => {
      const fraction = heightOf(slot);
      if (fraction === null) return;
      const height = 1.5 + fraction * (h - 9);
      context.rect(at * width + gap, h - height, Math.max(1, width - 2 * gap), height);
    });
    context.fillStyle = colour;
    context.fill();
  };
  if (slots.some((slot) => slot.check)) {
    // A fixed scale from 1e-9 to 1, on which rounding stays low and a fault stands out.
    const fraction = (error: number) => clamp(1 + Math.log10(error) / 9, 0, 1);
    const of = (error: number | null | undefined) => (error == null ? null : fraction(error));
    bars(COLOURS.accumulated, ({ check }) => of(check?.accumulated));
    bars(COLOURS.own, ({ check }) => of(check?.own));
  } else {
    const longest = slots.reduce((most, { step }) => Math.max(most, step?.seconds ?? 0), 1e-9);
    bars(COLOURS.time, ({ step }) => (step ? Math.sqrt(step.seconds / longest) : null));
  }
  bars(NONFINITE, ({ step }) => (step?.nonfinite ? 0.08 : null));
  bars(COLOURS.fault, ({ faulty }) => (faulty ? 1 : null));
  slots.forEach(({ faulty }, at) => {
    const x = (at + 0.5) * width;
    if (faulty) context.fill(new Path2D(`M${x - 5} 0h10l-5 7z`));
  });
}

export function Timeline() {
  const store = useStore();
  const track = useRef<HTMLDivElement>(null);
  const canvas = useRef<HTMLCanvasElement>(null);
  const { w, h } = useSize(track);
  const [steps, report, done] = [store.steps.value, store.report.value, store.done.value];
  const [main, checks] = [store.main.value, store.checks.value];
  const slots = useMemo(
    () => slotsOf(steps, checks, report, main?.nodes.length ?? 0),
    [steps, checks, report, main],
  );
  const [hovered, setHovered] = useState<number | null>(null);
  const [held, setHeld] = useState<number | null>(null);
  useLayoutEffect(() => {
    if (canvas.current) paint(prepare(canvas.current, w, h), w, h, slots);
  }, [slots, w, h]);

  const slotAt = ({ clientX }: PointerEvent) => {
    const { left, width } = (track.current as HTMLElement).getBoundingClientRect();
    return clamp(Math.floor(((clientX - left) / width) * slots.length), 0, slots.length);
  };
  const go = async (at: number) => {
    const slot = slots[at];
    if (!store.live.value) return slot && store.reveal(slot);
    if (slot && at > steps.length) await store.command("goto", { address: slot.address });
    else await store.command("travel", { step: slot ? at : Number.MAX_SAFE_INTEGER });
  };
  const onPointerDown = (event: PointerEvent) => {
    let travelling = false;
    const follow = async (at: number) => {
      setHeld(at);
      // What has not run yet runs only when the pointer is released.
      if (travelling || at >= steps.length) return;
      travelling = true;
      await go(at);
      travelling = false;
    };
    drag(
      event,
      (_dx, _dy, moved) => follow(slotAt(moved)),
      (released) => go(slotAt(released)).then(() => setHeld(null)),
    );
  };
  const onKeyDown = (event: KeyboardEvent) => {
    const at = { ArrowLeft: done - 1, ArrowRight: done + 1, Home: 0, End: slots.length }[event.key];
    if (at === undefined) return;
    event.preventDefault();
    void go(clamp(at, 0, slots.length));
  };

  const shown = slots[held ?? hovered ?? -1];
  const cursor = Math.min(1, ((held ?? done) + 0.5) / slots.length);
  return (
    <div class="timeline">
      <div class="caption">
        {report ? (
          <>
            <Swatch colour={COLOURS.own}>own error</Swatch>
            <Swatch colour={COLOURS.accumulated}>accumulated</Swatch>
            <Swatch colour={COLOURS.fault}>finding</Swatch>
          </>
        ) : (
          <Swatch colour={COLOURS.time}>time by step</Swatch>
        )}
        <span class="readout">
          {shown && describe(shown, shown.graph ? undefined : main?.nodes[shown.index]?.name)}
          {!shown && store.live.value && `${count(done)} of ${count(slots.length)} steps`}
        </span>
      </div>
      <div
        class="track"
        ref={track}
        role="slider"
        tabIndex={0}
        aria-label="Timeline"
        aria-valuemin={0}
        aria-valuemax={slots.length}
        aria-valuenow={done}
        onPointerDown={onPointerDown}
        onPointerMove={(event) => setHovered(slotAt(event))}
        onPointerLeave={() => setHovered(null)}
        onKeyDown={onKeyDown}
      >
        <canvas ref={canvas} />
        {store.live.value && <div class="cursor" style={{ left: `${cursor * 100}%` }} />}
      </div>
    </div>
  );
}

function describe({ address, step, check }: Slot, name: string | undefined): string {
  const parts = [name || address];
  if (check?.own != null) parts.push(`own ${scientific(check.own)}`);
  if (check?.accumulated != null) parts.push(`accumulated ${scientific(check.accumulated)}`);
  if (step) parts.push(seconds(step.seconds));
  return parts.join(" · ");
}
