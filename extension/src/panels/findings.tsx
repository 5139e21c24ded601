import { useState } from "preact/hooks";
import { Button, Hint, Section } from "../controls";
import { count } from "../format";
import type { Finding, Report, Source } from "../protocol";
import { verdictOf } from "../status";
import { useStore } from "../store";
import { OutcomeSection } from "./outcome";

export function FindingsPanel() {
  const store = useStore();
  return (
    <>
      <Findings report={store.report.value} />
      {store.drivable.value && (
        <div class="row">
          <Button disabled={!!store.state.value?.busy} onClick={() => store.command("probe", {})}>
            Probe
          </Button>
          <span class="faint grow">
            Diagnose on other sizes too, and on each row of a batch alone.
          </span>
        </div>
      )}
    </>
  );
}

function Findings({ report }: { report: Report | null }) {
  const store = useStore();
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
      {report.outcome && <OutcomeSection key={store.state.value?.report} {...report.outcome} />}
      <section aria-label="Findings">
        <header class={`verdict ${report.ok ? "ok" : "bad"}`}>
          <b>{verdictOf(report)}</b>
          <span>
            {Object.entries(report.counts)
              .map(([verdict, number]) => `${count(number)} ${verdict}`)
              .join(" · ")}
          </span>
        </header>
        <p class="faint">{report.sides}</p>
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
  const { tensor, remedy } = finding;
  const state = store.state.value;
  const hasKernel = !!state?.kernel && !state.closed && !store.lost.value;
  const reproduce = async () =>
    setWritten((await store.command("reproduce", { finding: position })) ?? null);
  const showTensors = ({ graph, frame, index, name, view }: Source) => {
    if (index !== null) store.reveal({ graph, frame, index });
    store.inspect({ graph, frame, index }, name, view);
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
      {finding.source && (
        <div class="origin">
          <p class="faint">{finding.source.place}</p>
          {finding.source.code && <pre>{finding.source.code}</pre>}
        </div>
      )}
      {remedy && !finding.message.includes(remedy) && (
        <p class="prose remedy">
          <b>Remedy (tried):</b> {remedy}
        </p>
      )}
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
      <div class="row" onClick={(event) => event.stopPropagation()}>
        {remedy && hasKernel && (
          <Button
            class="primary"
            title="Go on in the repaired model. Yours stays as it is."
            onClick={() => store.command("try_fix", { finding: position })}
          >
            Try the fix
          </Button>
        )}
        {tensor && <Button onClick={() => showTensors(tensor)}>Show tensors</Button>}
        {first && store.drivable.value && (
          <Button onClick={() => store.runTo(first)}>Run to here</Button>
        )}
        {finding.reproducible && hasKernel && <Button onClick={reproduce}>Write reproducer</Button>}
      </div>
      {written && <Hint>Written to {written}</Hint>}
    </li>
  );
}
