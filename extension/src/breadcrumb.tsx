import { Button } from "./controls";
import { frameLabels, framesTo, iterationOf } from "./frames";
import { type Store, useStore } from "./store";

/** Shows a frame, at the node where the session stands in it if it does. */
export function showFrame(store: Store, graph: string, frame: string): void {
  const node = store.state.value?.stack.find((level) => level.frame === frame)?.node;
  if (node) store.reveal(node);
  else store.attempt(store.navigator.enter(graph, frame));
}

/** The way to the frame on show, and on to the session's innermost if that lies within. */
export function Breadcrumb() {
  const store = useStore();
  const shown = store.navigator.frame.value;
  const stack = store.state.value?.stack ?? [];
  const frames = framesTo(shown);
  const graphs = store.navigator.outline.value?.trail ?? [];
  const trail = frameLabels(graphs, shown).map((label, depth) => ({
    graph: graphs[depth].key,
    frame: frames[depth] ?? "",
    label,
  }));
  const crumbs = stack.some(({ frame }) => frame === shown) ? stack : trail;
  const loop = frames.findLast((frame) => iterationOf(frame) !== null);
  const turn = (text: string) => {
    if (!loop || !/^\d+$/.test(text)) return;
    store.tensor.value = null;
    store.navigator.turnTo(loop.replace(/\d+\]\/$/, `${Number(text)}]/`));
  };
  return (
    <>
      <nav class="breadcrumb" aria-label="Breadcrumb">
        {crumbs.map(({ graph, frame, label }) => (
          <Button
            key={graph}
            class="link"
            pressed={frame === shown}
            onClick={() => showFrame(store, graph, frame)}
          >
            {label}
          </Button>
        ))}
      </nav>
      {loop && store.state.value?.kernel && (
        <label class="iteration faint">
          Iteration{" "}
          <input
            type="number"
            min={0}
            title="The iteration to look at. The session stays where it is."
            value={iterationOf(loop) ?? 0}
            onInput={({ currentTarget }) => turn(currentTarget.value)}
          />
        </label>
      )}
    </>
  );
}
