import { useState } from "preact/hooks";
import { Button, Field, Form } from "../controls";
import type { Outcome } from "../protocol";
import { useStore } from "../store";

/** How far two models are apart, and the repair that brings them closer. */
export function OutcomeSection({ lines: [first, ...rest], plots, target }: Outcome) {
  const state = useStore().state.value;
  return (
    <section aria-label="Result">
      <b>{first}</b>
      {rest.map((line) => (
        <p key={line} class="prose">
          {line}
        </p>
      ))}
      {target !== null && state?.kernel && !state.closed && <Repair suggested={target} />}
      {plots.map((svg) => (
        // plots.py escapes every text in it.
        <div key={svg} dangerouslySetInnerHTML={{ __html: svg }} />
      ))}
    </section>
  );
}

function Repair({ suggested }: { suggested: string }) {
  const store = useStore();
  const [target, setTarget] = useState(suggested);
  const busy = !!store.state.value?.busy;
  return (
    <Form onSubmit={() => store.command("restore", { target })}>
      <span class="faint">Target</span>
      <Field label="Target" placeholder="0.05 or 5%" value={target} onInput={setTarget} />
      <button
        type="submit"
        class="primary"
        disabled={busy || store.lost.value}
        title="Put as little of the baseline back as meets the target. Your files stay as they are."
      >
        Repair
      </button>
      {busy && <Button onClick={() => store.command("pause", {})}>Stop</Button>}
    </Form>
  );
}
