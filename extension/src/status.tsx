import { Button } from "./controls";
import { count } from "./format";
import type { Progress, Report, State } from "./protocol";
import { useStore } from "./store";

const WORDING: Record<string, string> = {
  start: "At the start, before",
  breakpoint: "Paused at breakpoint:",
  watch: "Paused by a watch, after",
  error: "Stopped by an error in",
};

export function verdictOf({ ok, findings }: Report): string {
  if (findings.length) return `${count(findings.length)} finding${findings.length > 1 ? "s" : ""}`;
  return ok ? "No finding" : "Nothing could be checked";
}

export function StatusLine() {
  const store = useStore();
  const state = store.state.value;
  const busy = state?.busy != null && !store.lost.value;
  const progress = store.progress.value;
  const report = store.report.value;
  const mood = busy ? "busy" : (state?.stop?.reason ?? (report?.ok ? "end" : report && "error"));
  return (
    <div class="statusline">
      <div role="status" class={`status ${mood}`} aria-busy={state?.busy != null}>
        {!state && "Loading…"}
        {state && busy && working(state, progress)}
        {state && !busy && <Where state={state} />}
      </div>
      {state && state.edits.length > 0 && (
        <span class="chip fork" title={state.edits.join("\n")}>
          <span>Fork: {state.edits.at(-1)}</span>
          <Button class="link" onClick={() => store.command("unfork", {})}>
            Undo edit
          </Button>
        </span>
      )}
      <Breadcrumb />
      {busy && <progress max={progress?.total ?? 1} {...(progress && { value: progress.done })} />}
    </div>
  );
}

function working({ busy }: State, progress: Progress | null): string {
  if (!progress?.total) return `${busy}…`;
  return `${progress.stage || busy}… ${count(progress.done)} of ${count(progress.total)}`;
}

function Where({ state: { stop, model } }: { state: State }) {
  const { report } = useStore();
  if (model === null) return <span>No model is open</span>;
  if (!stop) return <span>{report.value && verdictOf(report.value)}</span>;
  if (!stop.node) return <span>{stop.error ?? "At the end of the model"}</span>;
  const { name, address, op } = stop.node;
  return (
    <>
      <span>{WORDING[stop.reason] ?? "Paused before"} </span>
      <b title={name}>{name || address}</b> <span class="faint">{op}</span>
    </>
  );
}

/** The way to the graph on show. Frames that the session is inside tell their iteration. */
function Breadcrumb() {
  const store = useStore();
  const trail = store.navigator.outline.value?.trail ?? [];
  const stack = store.state.value?.stack ?? [];
  const inside = trail.every(({ key }, depth) => stack[depth]?.graph === key);
  const crumbs = inside
    ? stack.map(({ graph, label }) => ({ key: graph, label }))
    : trail.map(({ key, label }) => ({
        key,
        label: stack.find((frame) => frame.graph === key)?.label ?? label,
      }));
  const go = (key: string) => {
    const node = stack.find((frame) => frame.graph === key)?.node;
    if (node) store.reveal(node);
    else store.attempt(store.navigator.enter(key));
  };
  return (
    <nav class="breadcrumb" aria-label="Breadcrumb">
      {crumbs.map(({ key, label }) => (
        <Button key={key} class="link" pressed={key === trail.at(-1)?.key} onClick={() => go(key)}>
          {label}
        </Button>
      ))}
    </nav>
  );
}
