import { Button, Icon, IconButton, type IconName, Select } from "./controls";
import { COLOUR_MODES } from "./metrics";
import type { Command } from "./protocol";
import { Search } from "./search";
import { type Store, useStore } from "./store";

type Action = [method: Command | "pause", label: string, icon: IconName, key: string, help: string];

const MOVES: Action[] = [
  ["resume_back", "Rewind", "rewind", "r", "Go back to the previous breakpoint"],
  ["back", "Back", "back", "b", "Go back by one node"],
  ["step", "Step", "step", "s", "Run one node, or enter its body"],
  ["next", "Next", "next", "n", "Run one node with all of its body"],
  ["finish", "Finish", "finish", "f", "Run to the end of this loop, branch or function"],
  ["resume", "Continue", "resume", "c", "Run to the next breakpoint"],
  ["pause", "Pause", "pause", "p", "Stop at the next node"],
];
const ANALYSES: Action[] = [
  ["compare", "Compare", "compare", "m", "Judge each node against the second runtime"],
  ["diagnose", "Diagnose", "diagnose", "d", "Name the root cause of what is wrong"],
];
const KEYS = new Map<string, Action[0]>([
  ...[...MOVES, ...ANALYSES].map(([method, , , key]) => [key, method] as const),
  ["e", "expand"],
]);

export function Toolbar() {
  const store = useStore();
  const busy = store.state.value?.busy != null;
  const button = ([method, label, icon, key, help]: Action) => (
    <Button
      key={method}
      class={`quiet ${method}${method === "pause" && !busy ? " idle" : ""}`}
      label={label}
      title={`${help} (${key.toUpperCase()})`}
      disabled={store.lost.value || (busy && method !== "pause")}
      onClick={() => store.command(method, {})}
    >
      <Icon name={icon} />
      <span>{label}</span>
    </Button>
  );
  const model = store.state.value?.model;
  return (
    <div class="toolbar">
      {store.live.value ? (
        <>
          <div class="cluster moves">{MOVES.map(button)}</div>
          <div class="cluster">{ANALYSES.map(button)}</div>
        </>
      ) : (
        <strong class="brand">{model ?? "onnxdbg"}</strong>
      )}
      {model != null && (
        <div class="tools">
          <Search />
          <Select
            label="Colour by"
            value={store.colour.value}
            options={COLOUR_MODES.map((mode) => [mode, `Colour: ${mode}`])}
            onChange={(mode) => {
              store.colour.value = mode;
            }}
          />
          <IconButton icon="screen" label="Full screen" onClick={(e) => fullScreen(store, e)} />
        </div>
      )}
    </div>
  );
}

function fullScreen(store: Store, event: MouseEvent): void {
  const root = (event.target as Element).closest(".onnxdbg") as HTMLElement;
  store.attempt(document.fullscreenElement ? document.exitFullscreen() : root.requestFullscreen());
}

export function handleKey(store: Store, event: KeyboardEvent): void {
  // The notebook would take any key that reached it for a command of its own.
  event.stopPropagation();
  const typing = (event.target as Element).matches("select, input:not([type=checkbox])");
  if (event.ctrlKey || event.metaKey || event.altKey || (typing && event.key !== "F9")) return;
  const method = KEYS.get(event.key);
  const selected = store.navigator.selected.value;
  if (event.key === "/") {
    (event.currentTarget as Element).querySelector<HTMLElement>(".search input")?.focus();
  } else if (!store.live.value) {
    return;
  } else if (event.key === "F9" && selected) {
    void store.command("toggle_breakpoint", selected);
  } else if (method) {
    // A key held down must not pile up commands faster than the kernel runs them.
    if (!(event.repeat && store.unanswered)) void store.command(method, {});
  } else {
    return;
  }
  event.preventDefault();
}
