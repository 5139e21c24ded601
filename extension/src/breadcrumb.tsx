import { useLayoutEffect } from "preact/hooks";
import { Button } from "./controls";
import { callerOf, frameLabels, framesTo, iterationOf } from "./frames";
import { useRequest } from "./hooks";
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
      {loop && store.state.value?.kernel && <Iteration loop={loop} />}
    </>
  );
}

/** Turns to another iteration of `loop`, which is a frame of a loop's body. */
function Iteration({ loop }: { loop: string }) {
  const store = useStore();
  const shown = iterationOf(loop) ?? 0;
  const { result, stale } = useRequest("iterations", callerOf(loop));
  // With other random numbers, the session may have gone further than the report's run did.
  const start = loop.replace(/\d+\]\/$/, "");
  const level = store.state.value?.stack.find(({ frame }) => frame.startsWith(start));
  const reached = iterationOf(level?.frame ?? "") ?? 0;
  const last = stale || result == null ? undefined : Math.max(reached, result - 1);
  const turn = (iteration: number) => {
    store.tensor.value = null;
    store.navigator.turnTo(`${start}${iteration}]/`);
  };
  // Here and not on input, since the kernel may say only later where the loop ends.
  useLayoutEffect(() => {
    if (last !== undefined && shown > last) turn(last);
  }, [shown, last]);
  return (
    <label class="iteration faint">
      Iteration{" "}
      <input
        type="number"
        min={0}
        max={last}
        title="The iteration to look at. The session stays where it is."
        value={shown}
        onInput={({ currentTarget: { value } }) =>
          /^\d+$/.test(value) && turn(Math.min(Number(value), Number.MAX_SAFE_INTEGER))
        }
      />
    </label>
  );
}
