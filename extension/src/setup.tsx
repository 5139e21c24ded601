import { useState } from "preact/hooks";
import { Button, Select } from "./controls";
import type { Setup } from "./protocol";
import { useStore } from "./store";

/** In a JupyterLab tab: the inputs that the session runs on. A choice takes effect at once. */
export function SetupBar({ setup: { files, file, dims, error, notice } }: { setup: Setup }) {
  const store = useStore();
  return (
    <>
      <div class="setup">
        <span class="faint">Inputs</span>
        <Select
          label="Inputs"
          value={file}
          options={[[null, "generated"], ...files.map((name) => [name, name] as const)]}
          onChange={(file) => store.command("choose_inputs", { file })}
        />
        {file === null &&
          Object.entries(dims).map(([name, size]) => (
            <Size key={name} dimension={name} size={size} />
          ))}
        <Button
          title="Read the model and the inputs again"
          onClick={() => store.command("restart", {})}
        >
          Restart
        </Button>
      </div>
      {(error ?? notice) && (
        <div class={`alert${error ? "" : " notice"}`} role="alert">
          <span>{error ?? `${notice} Restart reads it again.`}</span>
        </div>
      )}
    </>
  );
}

/** Once what was typed has been tried, it shows the size that is really used. */
function Size({ dimension, size }: { dimension: string; size: number }) {
  const store = useStore();
  const [typed, setTyped] = useState<string | null>(null);
  const apply = async (text: string) => {
    await store.command("resize", { dimension, size: text ? Number(text) : null });
    setTyped((now) => (now === text ? null : now));
  };
  return (
    <label>
      {dimension}
      <input
        type="number"
        min={0}
        placeholder="auto"
        value={typed ?? size}
        onInput={({ currentTarget }) => setTyped(currentTarget.value)}
        onChange={({ currentTarget }) => apply(currentTarget.value)}
      />
    </label>
  );
}
