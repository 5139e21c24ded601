import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { Swatch } from "./controls";
import { clamp, count, scientific, seconds } from "./format";
import { executionAddress } from "./frames";
import { drag, prepare, useSize } from "./hooks";
import { STATUSES } from "./metrics";
import type { Check, Outline, Report, StepFacts, Visit } from "./protocol";
import { useStore } from "./store";

const COLOURS = { time: "#5b8def", accumulated: "#8fa3c488", own: "#0072b2", fault: "#d55e00" };
const NONFINITE = STATUSES.find(({ label }) => label === "NaN or Inf")?.colour ?? "";

interface Slot {
  /** Missing for a recorded step that has not arrived yet. */
  visit?: Visit;
  step?: StepFacts;
  check?: Check;
  faulty?: boolean;
}

interface Known {
  steps: StepFacts[];
  recorded: number;
  newest: Visit | null;
  checks: Check[];
  report: Report | null;
  mainNodes: number;
}

/** The recorded steps, then those that the report saw, then the main graph's remaining nodes. */
function slotsOf({ steps, recorded, newest, checks, report, mainNodes }: Known): Slot[] {
  const faults = new Set(report?.findings.flatMap(({ nodes }) => nodes.map(executionAddress)));
  const checked = new Map(checks.map((check) => [executionAddress(check), check]));
  const slotOf = (visit: Visit, step?: StepFacts): Slot => {
    if (!report) return { visit, step };
    const address = executionAddress(visit);
    return { visit, step, check: checked.get(address), faulty: faults.has(address) };
  };
  const slots = steps.slice(0, recorded).map((step) => slotOf(step, step));
  while (slots.length < recorded) slots.push({});
  const reached = newest
    ? checks.findLastIndex((c) => executionAddress(c) === executionAddress(newest))
    : -1;
  for (const check of checks.slice(reached < 0 ? recorded : reached + 1)) slots.push(slotOf(check));
  const last = slots.at(-1)?.visit ?? newest;
  // The step of a node comes after those of its body.
  const next = !last ? 0 : last.graph ? Number.parseInt(last.graph.slice(1), 10) : last.index + 1;
  for (let index = next; index < mainNodes; index++)
    slots.push(slotOf({ graph: "", frame: "", index }));
  return slots;
}

function paint(context: CanvasRenderingContext2D, w: number, h: number, slots: Slot[]): void {
  const width = w / slots.length;
  const gap = width > 5 ? Math.max(1, width / 2 - 7) : 0;
  const bars = (colour: string, heightOf: (slot: Slot) => number | null) => {
    context.beginPath();
    const tallest = new Map<number, number>();
    slots.forEach((slot, at) => {
      const [fraction, x] = [heightOf(slot), width < 1 ? Math.floor(at * width) : at * width];
      if (fraction !== null && fraction >= (tallest.get(x) ?? 0)) tallest.set(x, fraction);
    });
    tallest.forEach((fraction, x) => {
      const height = 1.5 + fraction * (h - 9);
      context.rect(x + gap, h - height, Math.max(1, width - 2 * gap), height);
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
  const { recorded = 0, newest = null, busy = null } = store.state.value ?? {};
  const slots = useMemo(
    () => slotsOf({ steps, recorded, newest, checks, report, mainNodes: main?.nodes.length ?? 0 }),
    [steps, recorded, checks, report, main],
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
    const visit = slots[at]?.visit;
    if (!store.drivable.value) return visit && store.reveal(visit);
    if (visit && at > recorded) await store.runTo(visit);
    else await store.command("travel", { step: slots[at] ? at : Number.MAX_SAFE_INTEGER });
  };
  const onPointerDown = (event: PointerEvent) => {
    let travelling = false;
    const follow = async (at: number) => {
      setHeld(at);
      // What has not run yet runs only when the pointer is released.
      if (travelling || at >= recorded) return;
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
    const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    const end = { Home: 0, End: slots.length - Number(!store.drivable.value) }[event.key];
    if (!by && end === undefined) return;
    event.preventDefault();
    if (event.repeat && store.unanswered) return;
    if (end !== undefined) void go(end);
    else if (store.drivable.value) void store.command(by === 1 ? "step" : "back", {});
    else void go(clamp(selectedSlot() + (by ?? 0), 0, slots.length - 1));
  };
  const selectedSlot = () => {
    const selected = store.navigator.selected.value;
    const address = selected && executionAddress(selected);
    return slots.findIndex(({ visit }) => visit && executionAddress(visit) === address);
  };
  // How long a body takes is known only once it has run.
  const open = slots
    .slice(recorded)
    .some(
      ({ visit, check }) => visit && !check && main?.nodes[visit.index]?.category === "control",
    );
  const tally = busy
    ? `${count(store.reached.value)} steps`
    : `${count(done)} of ${open ? "at least " : ""}${count(slots.length)} steps`;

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
          {shown?.visit ? describe(shown, shown.visit, main) : store.live.value && tally}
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

function describe({ step, check }: Slot, visit: Visit, main: Outline | null): string {
  const parts = [(!visit.graph && main?.nodes[visit.index]?.name) || executionAddress(visit)];
  if (check?.own != null) parts.push(`own ${scientific(check.own)}`);
  if (check?.accumulated != null) parts.push(`accumulated ${scientific(check.accumulated)}`);
  if (step) parts.push(seconds(step.seconds));
  return parts.join(" · ");
}
