import { useState } from "preact/hooks";
import { Button, Field, Hint, Icon } from "../controls";
import { addressOf, amount, bytes, count, scientific, seconds } from "../format";
import { Figures } from "../metrics";
import { useStore } from "../store";

const MOST = 100;

class Line extends Figures {
  nodes = 0;
  parameters = 0;

  constructor(
    readonly label: string,
    readonly op = "",
    readonly index = -1,
  ) {
    super();
  }
}

type Column = "nodes" | "seconds" | "bytes" | "parameters" | "macs" | "own" | "accumulated";

const COLUMNS: [Column, string, (value: number) => string][] = [
  ["nodes", "Nodes", count],
  ["seconds", "Time", seconds],
  ["bytes", "Output", bytes],
  ["parameters", "Params", amount],
  ["macs", "Mul-adds", amount],
  ["own", "Own error", scientific],
  ["accumulated", "Accum.", scientific],
];

export function ProfilePanel() {
  const store = useStore();
  const [byOperator, setByOperator] = useState(false);
  const [filter, setFilter] = useState("");
  const [operator, setOperator] = useState<string | null>(null);
  const [[sortBy, descending], setSort] = useState<[Column | "label", boolean]>(["seconds", true]);
  const [outline, metrics] = [store.navigator.outline.value, store.metrics.value];
  if (!outline || !metrics) return null;

  const total = new Line("Total");
  const lines = new Map<string | number, Line>();
  outline.nodes.forEach(({ name, op, parameters }, index) => {
    if (!`${name} ${op}`.toLowerCase().includes(filter.toLowerCase())) return;
    if (operator !== null && op !== operator) return;
    const key = byOperator ? op : index;
    const label = name || addressOf(outline.key, index);
    const line = lines.get(key) ?? (byOperator ? new Line(op) : new Line(label, op, index));
    lines.set(key, line);
    for (const sum of [line, total]) {
      sum.add(metrics.nodes.get(index) ?? {});
      sum.nodes += 1;
      sum.parameters += parameters;
    }
  });
  const ascending = (a: Line, b: Line) =>
    sortBy === "label" ? a.label.localeCompare(b.label) : (a[sortBy] ?? -1) - (b[sortBy] ?? -1);
  const sorted = [...lines.values()].sort((a, b) => ascending(a, b) * (descending ? -1 : 1));
  const columns = COLUMNS.filter(([key]) => (key === "nodes" ? byOperator : total[key] !== null));

  const heading = (key: Column | "label", title: string) => (
    <th key={key} aria-sort={key !== sortBy ? "none" : descending ? "descending" : "ascending"}>
      <Button
        class="link"
        onClick={() => setSort([key, key === sortBy ? !descending : key !== "label"])}
      >
        {title}
      </Button>
    </th>
  );
  const cells = (line: Line) =>
    columns.map(([key, , format]) => (
      <td key={key}>
        {line[key] === null || (!line[key] && key !== "own") ? "" : format(line[key])}
      </td>
    ));
  const select = ({ index, label }: Line) => {
    if (index >= 0) return store.reveal({ graph: outline.key, index });
    setOperator(label);
    setByOperator(false);
  };
  const selected = store.navigator.selected.value;
  return (
    <>
      <div class="row">
        <Field label="Filter nodes" value={filter} onInput={setFilter} />
        {operator !== null && (
          <Button pressed title="Show all operators" onClick={() => setOperator(null)}>
            Only {operator} <Icon name="close" />
          </Button>
        )}
        <Button pressed={byOperator} onClick={() => setByOperator(!byOperator)}>
          By operator
        </Button>
      </div>
      <table class={`profile${byOperator ? "" : " by-node"}`} aria-label="Profile">
        <thead>
          <tr>
            {heading("label", byOperator ? "Operator" : "Node")}
            {columns.map(([key, title]) => heading(key, title))}
          </tr>
          <tr class="total">
            <td>Total</td>
            {cells(total)}
          </tr>
        </thead>
        <tbody>
          {sorted.slice(0, MOST).map((line) => (
            <tr
              key={`${line.label} ${line.index}`}
              class={`${line.faulty ? "faulty" : ""} ${line.index === selected?.index ? "selected" : ""}`}
              onClick={() => select(line)}
            >
              <td title={`${line.op} ${line.label}`}>
                <bdi>{line.label}</bdi>
              </td>
              {cells(line)}
            </tr>
          ))}
        </tbody>
      </table>
      {outline.key && (
        <Hint>These are the figures of {store.navigator.frame.value.slice(0, -1)}.</Hint>
      )}
      {sorted.length > MOST && (
        <Hint>and {count(sorted.length - MOST)} more. Sort or filter to see them.</Hint>
      )}
      {total.seconds === null && <Hint>Times and sizes appear as nodes run.</Hint>}
    </>
  );
}
