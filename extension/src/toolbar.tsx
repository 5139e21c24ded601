import { type Action, ANALYSES, MOVES, perform } from "./actions";
import { Button, Icon, IconButton, Select } from "./controls";
import { COLOUR_MODES } from "./metrics";
import { Search } from "./search";
import { type Store, useStore } from "./store";

export function Toolbar() {
  const store = useStore();
  const busy = store.state.value?.busy != null;
  const button = ([method, label, icon, key, help]: Action) => (
    <Button
      key={method}
      class={`quiet ${method}${method === "pause" && !busy ? " idle" : ""}`}
      label={label}
      title={`${help} (${key.toUpperCase()})`}
      disabled={!store.drivable.value || (busy && method !== "pause")}
      onClick={() => perform(store, method)}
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
