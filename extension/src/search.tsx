import { useMemo, useState } from "preact/hooks";
import { addressOf, clamp, count } from "./format";
import type { Outline, Spot } from "./protocol";
import { useStore } from "./store";

const MOST = 40;

interface Hit extends Spot {
  op: string;
  text: string;
  rank: number;
}

/** Nodes whose name, operator, address or outputs hold every word. Whole matches come first. */
function search(outlines: Outline[], query: string): Hit[] {
  const whole = query.trim().toLowerCase();
  const words = whole.split(/\s+/);
  const hits: Hit[] = [];
  for (const { key: graph, nodes } of whole ? outlines : []) {
    const made = new Set(nodes.flatMap((node) => node.outputs));
    nodes.forEach(({ name, op, outputs, inputs, box }, index) => {
      const address = addressOf(graph, index);
      const values = [...outputs, ...inputs.filter((input) => !made.has(input))];
      const texts = [name, op, address, ...values].map((text) => text.toLowerCase());
      if (!words.every((word) => texts.some((text) => text.includes(word)))) return;
      const named = words.every((word) => `${texts[0]} ${texts[1]}`.includes(word));
      const value = named ? undefined : values.find((v) => v.toLowerCase().includes(words[0]));
      const text = `${name || address}${value ? ` · ${value}` : ""}`;
      const rank = texts[0] === whole ? 0 : texts.includes(whole) ? 1 : box === `n${index}` ? 2 : 3;
      hits.push({ graph, index, op, text, rank });
    });
  }
  return hits.sort((a, b) => a.rank - b.rank);
}

export function Search() {
  const store = useStore();
  const [query, setQuery] = useState("");
  const [outlines, setOutlines] = useState<Outline[]>([]);
  const [active, setActive] = useState(0);
  const [open, setOpen] = useState(false);
  const hits = useMemo(() => search(outlines, query), [outlines, query]);

  const loadOutlines = async () => {
    const graphs = await store.client.request("graphs", {});
    const loaded = await Promise.all(graphs.map((graph) => store.navigator.outlineOf(graph)));
    setOutlines(loaded);
    return loaded;
  };
  const choose = (hit: Hit | undefined, from: Element) => {
    if (!hit) return;
    store.reveal(hit);
    if (store.tab.value !== "Tensor") store.tab.value = "Node";
    from.closest<HTMLElement>(".onnxdbg")?.focus({ preventScroll: true });
  };
  const onKeyDown = (event: KeyboardEvent) => {
    const input = event.target as HTMLInputElement;
    const move = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (move) setActive(clamp(active + move, 0, Math.min(hits.length, MOST) - 1));
    else if (event.key === "Escape") input.closest<HTMLElement>(".onnxdbg")?.focus();
    else if (event.key !== "Enter") return;
    else
      store.attempt(loadOutlines().then((all) => choose(search(all, input.value)[active], input)));
    event.preventDefault();
  };

  return (
    <div class="search">
      <input
        aria-label="Find node"
        placeholder="Find node…"
        title="By name, operator or value (/)"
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
          {hits.length === 0 && <p class="hint">No node, operator or value matches.</p>}
        </div>
      )}
    </div>
  );
}
