import { useState } from "preact/hooks";
import { Field, Form, Hint, IconButton, Select } from "../controls";
import { useStore } from "../store";

const KINDS = [
  ["place", "Break at"],
  ["operator", "Break at operator"],
  ["nan", "Watch for NaN"],
  ["inf", "Watch for Inf"],
  ["fp16_overflow", "Watch for float16 overflow"],
  ["mismatch", "Watch for a mismatch"],
] as const;
const PLACEHOLDERS: Record<string, string> = {
  place: "name, glob, module or address",
  operator: "such as Softmax",
};

export function BreakpointsPanel() {
  const store = useStore();
  const [kind, setKind] = useState<string>("place");
  const [text, setText] = useState("");
  const breakpoints = store.state.value?.breakpoints ?? [];
  if (store.state.value?.closed) return <Hint>A closed session has no breakpoints to set.</Hint>;
  const add = async () => {
    const reply = await store.command("add_breakpoint", { kind, text: text.trim() });
    if (reply !== undefined) setText("");
  };
  return (
    <>
      <Form onSubmit={add}>
        <Select label="Kind" value={kind} options={KINDS} onChange={setKind} />
        <Field
          label="Where"
          placeholder={PLACEHOLDERS[kind] ?? "anywhere"}
          value={text}
          onInput={setText}
        />
        <button type="submit">Add</button>
      </Form>
      <ul class="breakpoints" aria-label="Breakpoints">
        {breakpoints.map(({ id: number, text, watch, enabled, spots }) => (
          <li key={number}>
            <label>
              <input
                type="checkbox"
                checked={enabled}
                onChange={() => store.command("enable_breakpoint", { number, enabled: !enabled })}
              />
              <span class="chip">{watch ? "watch" : "break"}</span>
              <span class="name">{text}</span>
            </label>
            {spots.length > 1 && <span class="faint">{spots.length} nodes</span>}
            {spots.length > 0 && (
              <IconButton icon="locate" label="Show" onClick={() => store.reveal(spots[0])} />
            )}
            <IconButton
              icon="close"
              label="Remove"
              onClick={() => store.command("remove_breakpoint", { number })}
            />
          </li>
        ))}
      </ul>
      {breakpoints.length === 0 && (
        <Hint>None yet. Click the dot at a node's corner, or select the node and press F9.</Hint>
      )}
    </>
  );
}
