import { useState } from "preact/hooks";
import { Button, Hint, IconButton, Section } from "../controls";
import { addressOf } from "../format";
import { useRequest } from "../hooks";
import { CATEGORIES } from "../metrics";
import type { NodeDetails, Outline, Spot, ValueLine } from "../protocol";
import { useStore } from "../store";
import { ValueRow } from "./values";

export function NodePanel() {
  const store = useStore();
  const [spot, outline] = [store.navigator.selected.value, store.navigator.outline.value];
  const { result, params, error } = useRequest("node", spot);
  if (!spot || spot.graph !== outline?.key) return <Hint>Click a node to see it here.</Hint>;
  const { name, op, category } = outline.nodes[spot.index];
  const address = addressOf(spot.graph, spot.index);
  const stop = store.state.value?.stop;
  const isCurrent = stop?.node?.graph === spot.graph && stop.node.index === spot.index;
  return (
    <>
      <header class="heading">
        <span class="operator" style={{ background: CATEGORIES[category] }}>
          {op}
        </span>
        <b>{name}</b>
        <span class="faint">{address}</span>
      </header>
      {isCurrent && stop.error && <pre class="problem">{stop.error}</pre>}
      <div class="row">
        {store.live.value && (
          <>
            <Button title="F9" onClick={() => store.command("toggle_breakpoint", spot)}>
              <i class="breakpoint-dot" />
              Toggle breakpoint
            </Button>
            {!isCurrent && (
              <Button onClick={() => store.command("goto", { address })}>Run to here</Button>
            )}
            {isCurrent && result?.expandable && (
              <Button
                title="Enter the function that defines this operator (E)"
                onClick={() => store.command("expand", {})}
              >
                Expand
              </Button>
            )}
          </>
        )}
        {result?.roles.map((role) => (
          <Button
            key={role}
            onClick={() => store.attempt(store.navigator.enter(`${address}/${role}`))}
          >
            Open {role}
          </Button>
        ))}
      </div>
      {error && <Hint>{error}</Hint>}
      {result && params?.graph === outline.key && (
        <Details details={result} spot={params} outline={outline} />
      )}
    </>
  );
}

function Details({
  details,
  spot,
  outline,
}: {
  details: NodeDetails;
  spot: Spot;
  outline: Outline;
}) {
  const store = useStore();
  const { inputs, outputs, logged, attributes, facts, log, source, comment } = details;
  const neighbours = (name: string, end: "inputs" | "outputs") =>
    outline.nodes.flatMap((node, index) => (node[end].includes(name) ? [{ node, index }] : []));
  const values = (title: string, lines: ValueLine[], end: "inputs" | "outputs") =>
    lines.length > 0 && (
      <Section title={title}>
        {lines.map((line, at) => (
          <ValueRow
            key={at}
            line={line}
            onOpen={() => store.inspect(spot.graph, spot.index, line.name)}
          >
            {neighbours(line.name, end)
              .slice(0, 6)
              .map(({ node, index }) => (
                <IconButton
                  key={index}
                  icon={end === "outputs" ? "up" : "down"}
                  label={end === "outputs" ? "Go to producer" : "Go to consumer"}
                  title={`${end === "outputs" ? "Made by" : "Read by"} ${node.op} ${node.name}`}
                  onClick={() => store.reveal({ graph: spot.graph, index })}
                />
              ))}
          </ValueRow>
        ))}
      </Section>
    );
  return (
    <>
      {values("Inputs", inputs, "outputs")}
      {values("Outputs", outputs, "inputs")}
      {values("Logged values", logged, "inputs")}
      <Pairs title="Attributes" pairs={attributes} />
      <Pairs title="Run" pairs={facts} />
      {source && (
        <Section title="Source">
          <p>{source.place}</p>
          {source.code && <pre>{source.code}</pre>}
        </Section>
      )}
      {log.length > 0 && (
        <Section title="Log">
          <pre>{log.join("\n")}</pre>
        </Section>
      )}
      {comment && (
        <Section title="Comment">
          <pre>{comment}</pre>
        </Section>
      )}
      {details.opset !== null && (
        <Documentation
          domain={details.domain}
          op={outline.nodes[spot.index].op}
          opset={details.opset}
        />
      )}
    </>
  );
}

function Pairs({ title, pairs }: { title: string; pairs: [string, string][] }) {
  if (!pairs.length) return null;
  return (
    <Section title={title}>
      <dl>
        {pairs.flatMap(([term, text]) => [
          <dt key={term}>{term}</dt>,
          <dd key={`${term}=`}>{text}</dd>,
        ])}
      </dl>
    </Section>
  );
}

function Documentation(operator: { domain: string; op: string; opset: number }) {
  const [open, setOpen] = useState(false);
  const { result, error } = useRequest("documentation", open ? operator : null);
  return (
    <details onToggle={({ currentTarget }) => setOpen(currentTarget.open)}>
      <summary>Documentation</summary>
      <p class="prose">{result ?? error}</p>
    </details>
  );
}
