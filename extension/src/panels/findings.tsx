import { useState } from "preact/hooks";
import { Button, Hint, Section } from "../controls";
import { count } from "../format";
import type { Finding } from "../protocol";
import { verdictOf } from "../status";
import { useStore } from "../store";

export function FindingsPanel() {
  const store = useStore();
  const report = store.report.value;
  if (!report) {
    return (
      <Hint>
        Compare judges each node against the second runtime. Diagnose also looks for errors, NaN and
        faults of the optimiser, and names the root cause.
      </Hint>
    );
  }
  return (
    <>
      <section aria-label="Findings">
        <header class={`verdict ${report.ok ? "ok" : "bad"}`}>
          <b>{verdictOf(report)}</b>
          <span>
            {Object.entries(report.counts)
              .map(([verdict, number]) => `${count(number)} ${verdict}`)
              .join(" · ")}
          </span>
        </header>
        <ol class="findings">
          {report.findings.map((finding, position) => (
            <Card
              key={`${store.state.value?.report} ${position}`}
              finding={finding}
              position={position}
            />
          ))}
        </ol>
      </section>
      {report.notes.length > 0 && (
        <Section title="Notes">
          {report.notes.map((note) => (
            <p key={note} class="prose">
              {note}
            </p>
          ))}
        </Section>
      )}
    </>
  );
}

function Card({ finding, position }: { finding: Finding; position: number }) {
  const store = useStore();
  const [written, setWritten] = useState<string | null>(null);
  const [first] = finding.nodes;
  const [headline, ...rest] = finding.message.split("\n");
  const reproduce = () =>
    store.attempt(store.client.request("reproduce", { finding: position }).then(setWritten));
  const showTensors = async () => {
    const { outputs, inputs } = (await store.navigator.outlineOf(first.graph)).nodes[first.index];
    const name = finding.kind === "error" ? inputs[0] : outputs[0];
    store.inspect(first.graph, first.index, finding.value ?? name);
  };
  return (
    <li onClick={() => first && store.reveal(first)}>
      <div class="row">
        <span class="chip kind">{finding.kind}</span>
        {finding.suspect && <span class="chip">suspect: {finding.suspect}</span>}
        {finding.optimizer && <span class="chip">{finding.optimizer}</span>}
      </div>
      <b>{headline}</b>
      {rest.map((line, at) => (
        <p key={at} class={line.startsWith(" ") ? "prose evidence" : "prose"}>
          {line.trim()}
        </p>
      ))}
      <div class="row">
        {finding.nodes.slice(0, 8).map((node) => (
          <Button
            key={node.address}
            class="link"
            onClick={(event) => {
              event.stopPropagation();
              store.reveal(node);
            }}
          >
            {node.name || node.address}
          </Button>
        ))}
      </div>
      <div class="row">
        {first && <Button onClick={() => store.attempt(showTensors())}>Show tensors</Button>}
        {first && store.live.value && (
          <Button onClick={() => store.command("goto", { address: first.address })}>
            Run to here
          </Button>
        )}
        {store.live.value && <Button onClick={reproduce}>Write reproducer</Button>}
      </div>
      {written && <Hint>Written to {written}</Hint>}
    </li>
  );
}
