import { useMemo, useRef, useState } from "preact/hooks";
import { addressOf, clamp, count } from "./format";
import { type Hit, search } from "./matching";
import type { Outline } from "./protocol";
import { useStore } from "./store";

const MOST = 40;

export function Search() {
  const store = useStore();
  const [query, setQuery] = useState("");
  const [outlines, setOutlines] = useState<Outline[]>([]);
  const [active, setActive] = useState(0);
  const [open, setOpen] = useState(false);
  // The graphs as listed since the field got the focus. With them, Enter waits for no kernel.
  const listed = useRef<Outline[] | null>(null);
  // The shapes of a run may arrive after the query has been typed.
  const hits = useMemo(
    () => (open ? search(store, outlines, query) : []),
    [open, outlines, query, store.steps.value, store.checks.value],
  );

  const loadOutlines = async () => {
    listed.current = null;
    const graphs = await store.client.request("graphs", {});
    const loaded = await Promise.all(graphs.map((graph) => store.navigator.outlineOf(graph)));
    listed.current = loaded;
    setOutlines(loaded);
    return loaded;
  };
  const choose = (hit: Hit | undefined, from: Element) => {
    if (!hit) return;
    store.reveal({ graph: hit.graph, index: hit.index });
    if (store.tab.value !== "Tensor") store.tab.value = "Node";
    from.closest<HTMLElement>(".onnxdbg")?.focus({ preventScroll: true });
  };
  const onKeyDown = (event: KeyboardEvent) => {
    const input = event.target as HTMLInputElement;
    const asked = input.value;
    const move = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (move) setActive(clamp(active + move, 0, Math.min(hits.length, MOST) - 1));
    else if (event.key !== "Enter" || event.shiftKey || event.ctrlKey || event.metaKey) return;
    else if (listed.current) choose(search(store, listed.current, asked)[active], input);
    else
      store.attempt(loadOutlines().then((all) => choose(search(store, all, asked)[active], input)));
    event.preventDefault();
  };

  return (
    <div class="search">
      <input
        aria-label="Find node"
        placeholder="Find node…"
        title="By name, operator, module, value or shape (/)"
        spellcheck={false}
        value={query}
        onFocus={({ currentTarget }) => {
          currentTarget.select();
          setOpen(true);
          store.attempt(loadOutlines());
        }}
        onBlur={() => setOpen(false)}
        onInput={({ currentTarget }) => {
          setQuery(currentTarget.value);
          setActive(0);
        }}
        onKeyDown={onKeyDown}
      />
      {open && query.trim() && outlines.length > 0 && (
        <div class="hits" role="listbox" aria-label="Matches">
          {hits.slice(0, MOST).map((hit, position) => (
            <div
              key={addressOf(hit.graph, hit.index)}
              role="option"
              tabIndex={-1}
              aria-selected={position === active}
              ref={(row) => void (position === active && row?.scrollIntoView({ block: "nearest" }))}
              onMouseDown={(event) => {
                event.preventDefault();
                choose(hit, event.currentTarget);
              }}
            >
              <b>{hit.op}</b>
              <span>{hit.text}</span>
            </div>
          ))}
          {hits.length > MOST && <p class="hint">and {count(hits.length - MOST)} more</p>}
          {hits.length === 0 && (
            <p class="hint">No node, operator, module, value or known shape matches.</p>
          )}
        </div>
      )}
    </div>
  );
}
