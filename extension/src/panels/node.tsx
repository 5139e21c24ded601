import { useState } from "preact/hooks";
import { Answered, Button, Hint, IconButton, Section } from "../controls";
import { addressOf } from "../format";
import { executionAddress } from "../frames";
import { useRequest } from "../hooks";
import { CATEGORIES } from "../metrics";
import type { NodeDetails, Outline, ValueLine, Visit } from "../protocol";
import { useStore } from "../store";
import { ValueRow } from "./values";

export function NodePanel() {
  const store = useStore();
  const [spot, outline] = [store.navigator.selected.value, store.navigator.outline.value];
  const { result, params, error, stale } = useRequest("node", spot);
  if (!spot || spot.graph !== outline?.key) return <Hint>Click a node to see it here.</Hint>;
  const { name, op, category } = outline.nodes[spot.index];
  const address = addressOf(spot.graph, spot.index);
  const stop = store.state.value?.stop;
  const isCurrent = stop?.node?.address === executionAddress(spot);
  return (
    <>
      <header class="heading">
        <span class="operator" style={{ background: CATEGORIES[category] }}>
          {op}
        </span>
        <b>{name}</b>
        <span class="faint">{executionAddress(spot)}</span>
      </header>
      {isCurrent && stop.error && <pre class="problem">{stop.error}</pre>}
      <div class="row">
        {store.drivable.value && (
          <>
            <Button title="F9" onClick={() => store.toggleBreakpoint(spot)}>
              <i class="breakpoint-dot" />
              Toggle breakpoint
            </Button>
            {!isCurrent && <Button onClick={() => store.runTo(spot)}>Run to here</Button>}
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
        <Answered stale={stale}>
          <Details details={result} spot={params} outline={outline} />
        </Answered>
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
  spot: Visit;
  outline: Outline;
}) {
  const store = useStore();
  const { inputs, outputs, logged, attributes, facts, log, source, comment } = details;
  const { execution, remark, nearest } = details;
  const values = (title: string, lines: ValueLine[], end: "inputs" | "outputs") =>
    lines.length > 0 && (
      <Section title={title}>
        {lines.map((line, at) => (
          <ValueRow key={at} line={line} onOpen={() => store.inspect(spot, line.name)}>
            <Neighbours key={line.name} at={spot} outline={outline} name={line.name} end={end} />
          </ValueRow>
        ))}
      </Section>
    );
  return (
    <>
      {(execution || remark) && (
        <p class="execution">
          {execution && <span class="chip">{execution}</span>} {remark}{" "}
          {nearest && (
            <Button class="link" onClick={() => store.reveal(nearest)}>
              Show {nearest.address}, where it has
            </Button>
          )}
        </p>
      )}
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

const MOST_ARROWS = 6;

interface NeighboursProps {
  at: Visit;
  outline: Outline;
  name: string;
  /** Where the neighbours have the value. */
  end: "inputs" | "outputs";
}

/** An arrow to each node that makes or reads a value. Many readers unfold into a list. */
function Neighbours({ at, outline, name, end }: NeighboursProps) {
  const store = useStore();
  const [listed, setListed] = useState(false);
  const found = outline.nodes.flatMap((node, index) =>
    node[end].includes(name) ? [{ ...node, go: () => store.reveal({ ...at, index }), index }] : [],
  );
  if (found.length > MOST_ARROWS) {
    return (
      <>
        <Button class="link" pressed={listed} onClick={() => setListed(!listed)}>
          {found.length} consumers
        </Button>
        {listed && (
          <ul class="consumers" aria-label="Consumers">
            {found.map(({ op, name, go, index }) => (
              <li key={index}>
                <Button class="link" onClick={go}>
                  {op} {name || addressOf(at.graph, index)}
                </Button>
              </li>
            ))}
          </ul>
        )}
      </>
    );
  }
  return (
    <>
      {found.map(({ op, name, go, index }) => (
        <IconButton
          key={index}
          icon={end === "outputs" ? "up" : "down"}
          label={end === "outputs" ? "Go to producer" : "Go to consumer"}
          title={`${end === "outputs" ? "Made by" : "Read by"} ${op} ${name}`}
          onClick={go}
        />
      ))}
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
