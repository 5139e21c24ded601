import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { showFrame } from "../breadcrumb";
import { Answered, Button, Field, Hint, Section } from "../controls";
import { count } from "../format";
import { frameLabels } from "../frames";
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
  const at = {
    graph: store.navigator.outline.value?.key ?? "",
    frame: store.navigator.frame.value,
  };
  const { result, params, error, stale } = useRequest("values", { ...at, filter });
  const { stack = [], notes = [] } = store.state.value ?? {};
  const label =
    stack.find(({ frame }) => frame === at.frame)?.label ??
    frameLabels(store.navigator.outline.value?.trail ?? [], at.frame).at(-1) ??
    "main";
  return (
    <>
      <Section title="Stack">
        <ol class="stack" aria-label="Stack">
          {[...stack].reverse().map(({ label, graph, frame, node }) => (
            <li key={graph}>
              <Button
                class="link"
                pressed={frame === at.frame}
                onClick={() => showFrame(store, graph, frame)}
              >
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
      <Section title={`In scope in ${label}, newest first`}>
        <div class="row">
          <Field label="Filter values" value={filter} onInput={setFilter} />
        </div>
        {error && <Hint>{error}</Hint>}
        <Answered stale={stale}>
          {params &&
            result?.lines.map((line) => (
              <ValueRow
                key={line.name}
                line={line}
                onOpen={() => store.inspect({ ...params, index: null }, line.name)}
              />
            ))}
        </Answered>
        {result?.total === 0 && !filter && <Hint>The session has not run this body.</Hint>}
        {result && result.total > result.lines.length && (
          <Hint>and {count(result.total - result.lines.length)} more. Filter to find them.</Hint>
        )}
      </Section>
    </>
  );
}
