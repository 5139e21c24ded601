import { Breadcrumb } from "./breadcrumb";
import { Button } from "./controls";
import { count } from "./format";
import type { Change, Report, State } from "./protocol";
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
  const busy = store.lost.value ? null : state?.busy;
  const report = store.report.value;
  const resting = state?.stop?.reason ?? (report?.ok ? "end" : report && "error");
  const mood = busy ? "busy" : state?.closed ? "closed" : resting;
  return (
    <div class="statusline">
      <div role="status" class={`status ${mood}`} aria-busy={!!busy}>
        {!state && "Loading…"}
        {busy && (
          <>
            {busy.label}… <span class="faint">{busy.detail}</span>
          </>
        )}
        {state?.closed && !busy && <span>The session is closed. Last: </span>}
        {state && !busy && <Where state={state} />}
      </div>
      {state && <Changes changes={state.changes} />}
      <Breadcrumb />
      {busy && <progress {...(busy.total > 1 && { max: busy.total, value: busy.done })} />}
    </div>
  );
}

/** Says that what is on show is no longer the person's own session. */
function Changes({ changes }: { changes: Change[] }) {
  const store = useStore();
  const last = changes.at(-1);
  if (!last) return null;
  const save = async () => {
    store.notice.value = (await store.command("save_fix", {})) ?? null;
  };
  return (
    <span class={`chip ${last.kind}`} title={changes.map(({ text }) => text).join("\n")}>
      <span>
        {last.kind === "fork" ? "Fork" : "Repaired"}: {last.text}
      </span>
      {changes.some(({ kind }) => kind === "fix") && (
        <Button class="link" title="Write the repaired model to a new file" onClick={save}>
          Save
        </Button>
      )}
      <Button class="link" onClick={() => store.command("undo", {})}>
        {last.kind === "fork" ? "Undo edit" : "Undo fix"}
      </Button>
    </span>
  );
}

function Where({ state: { stop, model, stack } }: { state: State }) {
  const { report } = useStore();
  if (model === null) return <span>No model is open</span>;
  if (!stop) return <span>{report.value && verdictOf(report.value)}</span>;
  if (!stop.node) return <span>{stop.error ?? "At the end of the model"}</span>;
  const { name, address, op } = stop.node;
  const returning =
    stop.reason === "return" && `Paused at the end of ${stack.at(-1)?.label}, after`;
  return (
    <>
      <span>{returning || (WORDING[stop.reason] ?? "Paused before")} </span>
      <b title={name}>{name || address}</b> <span class="faint">{op}</span>
    </>
  );
}
