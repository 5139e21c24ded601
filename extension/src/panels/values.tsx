import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { Button, Field, Hint, Section } from "../controls";
import { count } from "../format";
import { useRequest } from "../hooks";
import type { ValueLine } from "../protocol";
import { useStore } from "../store";

interface RowProps {
  line: ValueLine;
  onOpen: () => void;
  children?: ComponentChildren;
}

export function ValueRow({ line, onOpen, children }: RowProps) {
  return (
    <div class="value-row">
      <div>
        {line.role && <span class="role">{line.role}</span>}
        <Button class="link name" title={line.name} disabled={!line.known} onClick={onOpen}>
          <bdi>{line.name}</bdi>
        </Button>
        {children}
      </div>
      <div class="about">
        {line.type && <code>{line.type}</code>}
        <span class={/NaN|Inf/.test(line.summary) ? "warning" : "faint"}>{line.summary}</span>
      </div>
    </div>
  );
}

export function ValuesPanel() {
  const store = useStore();
  const [filter, setFilter] = useState("");
  const { result, error } = useRequest("values", { filter });
  const { stack = [], notes = [] } = store.state.value ?? {};
  const graph = stack.at(-1)?.graph ?? "";
  return (
    <>
      <Section title="Stack">
        <ol class="stack" aria-label="Stack">
          {[...stack].reverse().map(({ label, graph, node }) => (
            <li key={graph}>
              <Button class="link" onClick={() => node && store.reveal(node)}>
                {label}
              </Button>
              <span class="faint">
                {node ? `${node.op} ${node.name || node.address}` : "at its end"}
              </span>
            </li>
          ))}
        </ol>
      </Section>
      {notes.map((note) => (
        <Hint key={note}>{note}</Hint>
      ))}
      <Section title="In scope, newest first">
        <div class="row">
          <Field label="Filter values" value={filter} onInput={setFilter} />
        </div>
        {error && <Hint>{error}</Hint>}
        {result?.lines.map((line) => (
          <ValueRow
            key={line.name}
            line={line}
            onOpen={() => store.inspect(graph, null, line.name)}
          />
        ))}
        {result && result.total > result.lines.length && (
          <Hint>and {count(result.total - result.lines.length)} more. Filter to find them.</Hint>
        )}
      </Section>
    </>
  );
}
