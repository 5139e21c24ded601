import { useState } from "preact/hooks";
import { Form, Select } from "./controls";
import type { Setup } from "./protocol";
import { useStore } from "./store";

/** In a JupyterLab tab: which inputs the model is run on. */
export function SetupBar({ setup }: { setup: Setup }) {
  const store = useStore();
  const [file, setFile] = useState(setup.file);
  const [dims, setDims] = useState(setup.dims);
  const apply = () => {
    const given = Object.entries(dims).filter((dim): dim is [string, number] => dim[1] !== null);
    void store.command("reopen", { file, dims: Object.fromEntries(given) });
  };
  return (
    <>
      <Form class="setup" onSubmit={apply}>
        <span class="faint">Inputs</span>
        <Select
          label="Inputs"
          value={file}
          options={[[null, "generated"], ...setup.files.map((name) => [name, name] as const)]}
          onChange={setFile}
        />
        {file === null &&
          Object.entries(dims).map(([name, size]) => (
            <label key={name}>
              {name}
              <input
                type="number"
                min={0}
                placeholder="auto"
                value={size ?? ""}
                onInput={({ currentTarget: { value } }) =>
                  setDims({ ...dims, [name]: value === "" ? null : Number(value) })
                }
              />
            </label>
          ))}
        <button type="submit">Restart</button>
      </Form>
      {setup.error && (
        <div class="alert" role="alert">
          <span>{setup.error}</span>
        </div>
      )}
    </>
  );
}
