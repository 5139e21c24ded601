import { useState } from "preact/hooks";
import { Button, Hint, IconButton, Select } from "../controls";
import { count } from "../format";
import { useRequest } from "../hooks";
import type { CollectionSummary, Source } from "../protocol";
import { useStore } from "../store";
import { TensorView } from "./view";

export function TensorPanel() {
  const store = useStore();
  const picked = store.tensor.value;
  const index = picked?.index ?? null;
  const spot = picked
    ? index === null
      ? null
      : { graph: picked.graph, index }
    : store.navigator.selected.value;
  const { result: node, params: answered } = useRequest("node", spot);
  const lines = node
    ? [...node.outputs, ...node.inputs, ...node.logged].filter((l) => l.known)
    : [];
  const source = picked ?? (answered && lines[0] && { ...answered, name: lines[0].name, path: [] });
  if (!source) {
    return (
      <Hint>
        {node
          ? "None of this node's values is computed yet."
          : "Click a node or a value to see it here."}
      </Hint>
    );
  }
  const names = [...new Set([...lines.map((line) => line.name), source.name])];
  const end = (name: string) => (node?.outputs.some((line) => line.name === name) ? "out" : "in");
  return (
    <>
      <div class="row picker">
        <Select
          label="Value"
          value={source.name}
          options={names.map((name) => [name, node ? `${end(name)}: ${name}` : name])}
          onChange={(name) => store.inspect(source.graph, source.index, name)}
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
  const key = JSON.stringify(source);
  const [page, setPage] = useState({ key, start: 0 });
  const start = page.key === key ? page.start : 0;
  const { result, params, error } = useRequest("summary", { source, start });
  if (error) return <Hint>{error}</Hint>;
  if (!result || !params) return null;
  if (result.kind === "collection") {
    return <Collection summary={result} {...params} onTurn={(start) => setPage({ key, start })} />;
  }
  // A tensor of the same shape keeps the slice and the zoom, so that steps can be compared.
  return <TensorView key={result.shape.join()} source={params.source} summary={result} />;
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
