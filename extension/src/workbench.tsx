import { useErrorBoundary, useRef, useState } from "preact/hooks";
import { reason } from "./client";
import { IconButton } from "./controls";
import { clamp } from "./format";
import { GraphView } from "./graph/view";
import { drag } from "./hooks";
import { handleKey } from "./keys";
import { Panels } from "./panels/panels";
import { SetupBar } from "./setup";
import { StatusLine } from "./status";
import { useStore } from "./store";
import { Timeline } from "./timeline";
import { Toolbar } from "./toolbar";

export function Workbench({ fill }: { fill: boolean }) {
  const store = useStore();
  const [crash, recover] = useErrorBoundary();
  const state = store.state.value;
  const failure = crash ? `The view failed: ${reason(crash)}` : store.failure.value;
  const dismiss = () => {
    store.failure.value = store.notice.value = null;
    recover();
  };
  return (
    <div
      class={`onnxdbg${fill ? " fill" : ""}`}
      role="application"
      aria-label="ONNX debugger"
      data-settled={store.settled}
      // biome-ignore lint/a11y/noNoninteractiveTabindex: without the focus, keys go to the notebook
      tabIndex={0}
      onKeyDown={(event) => handleKey(store, event)}
      onMouseDown={keepFocus}
    >
      <Toolbar />
      {state?.setup && <SetupBar setup={state.setup} />}
      <StatusLine />
      {failure && (
        <div class="alert" role="alert">
          <span>{failure}</span>
          {!store.lost.value && <IconButton icon="close" label="Dismiss" onClick={dismiss} />}
        </div>
      )}
      {store.notice.value && (
        <div class="alert notice" role="note">
          <span>{store.notice.value}</span>
          <IconButton icon="close" label="Dismiss" onClick={dismiss} />
        </div>
      )}
      {!crash && state?.model != null && <Body />}
    </div>
  );
}

/** A button may vanish once it is clicked, and the keys would stop working if it had the focus. */
function keepFocus(event: MouseEvent): void {
  if (!(event.target as Element).closest("button, [role=option]")) return;
  event.preventDefault();
  (event.currentTarget as HTMLElement).focus({ preventScroll: true });
}

function Body() {
  const body = useRef<HTMLDivElement>(null);
  const [panelShare, setPanelShare] = useState(0.42);
  const resize = (event: PointerEvent) => {
    event.preventDefault();
    const { left, width } = (body.current as HTMLElement).getBoundingClientRect();
    drag(event, (_dx, _dy, { clientX }) =>
      setPanelShare(clamp(1 - (clientX - left) / width, 0.2, 0.8)),
    );
  };
  return (
    <>
      <div class="body" ref={body} style={{ "--panel-share": `${panelShare * 100}%` }}>
        <GraphView />
        <div class="splitter" onPointerDown={resize} />
        <Panels />
      </div>
      <Timeline />
    </>
  );
}
