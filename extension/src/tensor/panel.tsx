import { useState } from "preact/hooks";
import { Answered, Button, Hint, IconButton, Select } from "../controls";
import { count } from "../format";
import { visitOf } from "../frames";
import { useRequest } from "../hooks";
import type { CollectionSummary, Source } from "../protocol";
import { useStore } from "../store";
import { TensorView } from "./view";

export function TensorPanel() {
  const store = useStore();
  const picked = store.tensor.value;
  const selected = store.navigator.selected.value;
  const at = picked
    ? picked.index === null
      ? null
      : { ...picked, index: picked.index }
    : selected;
  const { result: node, params: answered } = useRequest("node", at && visitOf(at));
  const lines = node
    ? [...node.outputs, ...node.inputs, ...node.logged].filter((l) => l.known)
    : [];
  const value = picked ?? (answered && lines[0] && { ...answered, name: lines[0].name, path: [] });
  if (!value) {
    const none = store.state.value?.kernel
      ? "None of this execution's values is computed."
      : "The saved report holds no tensor of this execution.";
    return <Hint>{node ? none : "Click a node or a value to see it here."}</Hint>;
  }
  const source: Source = { ...value, view: store.viewOf(value) };
  const names = [...new Set([...lines.map((line) => line.name), source.name])];
  const end = (name: string) => (node?.outputs.some((line) => line.name === name) ? "out" : "in");
  return (
    <>
      <div class="row picker">
        <Select
          label="Value"
          value={source.name}
          options={names.map((name) => [name, node ? `${end(name)}: ${name}` : name])}
          onChange={(name) => store.inspect(source, name)}
        />
        {source.path.length > 0 && (
          <Button
            title="Return to the sequence"
            onClick={() => {
              store.tensor.value = { ...source, path: source.path.slice(0, -1) };
            }}
          >
            Leave element {source.path.join(", ")}
          </Button>
        )}
      </div>
      <Content source={source} />
    </>
  );
}

function Content({ source }: { source: Source }) {
  const store = useStore();
  const key = JSON.stringify(source);
  const [page, setPage] = useState({ key, start: 0 });
  const start = page.key === key ? page.start : 0;
  const { result, params, error, stale } = useRequest("summary", { source, start });
  if (error) return <Hint>{error}</Hint>;
  if (!result || !params) return null;
  const { content, execution, views, view, remark, notes } = result;
  const shown = { ...params.source, view };
  return (
    <Answered stale={stale}>
      {execution && (
        <p class="execution">
          <span class="chip" title="The execution that this value belongs to">
            {execution}
          </span>
        </p>
      )}
      <div class="row views">
        {views.map((choice) => (
          <Button
            key={choice.view}
            pressed={choice.view === view}
            label={choice.label}
            title={`${choice.help} The figure is the relative error: the norm of the difference over that of ${choice.relative_to}.`}
            onClick={() => store.chooseView(source.name, choice.view)}
          >
            {choice.label} <small>{choice.error}</small>
          </Button>
        ))}
      </div>
      {notes.length > 0 && <Hint>{notes.join(" ")}</Hint>}
      {remark && <p class="problem">{remark}</p>}
      {content.kind === "collection" ? (
        <Collection summary={content} {...params} onTurn={(start) => setPage({ key, start })} />
      ) : (
        // A tensor of the same shape keeps the slice and the zoom, so that steps can be compared.
        <TensorView
          key={content.shape.join()}
          source={shown}
          summary={content}
          editable={result.editable}
        />
      )}
    </Answered>
  );
}

interface CollectionProps {
  summary: CollectionSummary;
  source: Source;
  start: number;
  onTurn: (start: number) => void;
}

function Collection({ summary, source, start, onTurn }: CollectionProps) {
  const store = useStore();
  const { type, length, rows, enterable, page } = summary;
  const enter = (at: number) => {
    store.tensor.value = { ...source, path: [...source.path, start + at] };
  };
  return (
    <>
      <div class="row">
        <code>{type}</code>
        {length > page && (
          <>
            <span class="faint">
              {count(start)} to {count(start + rows.length - 1)}
            </span>
            <IconButton
              icon="up"
              label="Earlier elements"
              disabled={!start}
              onClick={() => onTurn(start - page)}
            />
            <IconButton
              icon="down"
              label="Later elements"
              disabled={start + page >= length}
              onClick={() => onTurn(start + page)}
            />
          </>
        )}
      </div>
      <table class="elements" aria-label="Elements">
        <tbody>
          {rows.map(([key, text], at) => (
            <tr key={key}>
              <th>{key}</th>
              <td>
                {enterable ? (
                  <Button class="link" onClick={() => enter(at)}>
                    {text}
                  </Button>
                ) : (
                  text
                )}
              </td>
            </tr>
          ))}
        </tbody>
      </table>
    </>
  );
}
