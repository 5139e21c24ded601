import { interpolateViridis } from "d3-scale-chromatic";
import { Ramp, Swatch } from "../controls";
import { providerSwatch, SEVERAL_PROVIDERS, STATUSES } from "../metrics";
import { useStore } from "../store";

export function Legend() {
  const store = useStore();
  const mode = store.colour.value;
  const { ends } = store.colouring.value;
  if (mode === "operator") return null;
  const report = store.report.value;
  const providers = Object.keys(report?.providers ?? {}).map((one) => providerSwatch(one, report));
  const swatches = {
    status: STATUSES,
    provider: providers[1] ? [...providers, SEVERAL_PROVIDERS] : providers,
  }[mode as string];
  const needed = mode.endsWith("error") || swatches ? "a comparison" : "a node has run";
  return (
    <div class="legend">
      {swatches?.map(({ label, colour }) => (
        <Swatch key={label} colour={colour}>
          {label}
        </Swatch>
      ))}
      {!swatches?.length && <span>{mode === "range" ? "largest magnitude" : mode}</span>}
      {ends && <Ramp ends={ends} colourAt={interpolateViridis} />}
      {!swatches?.length && !ends && <span>is known after {needed}</span>}
    </div>
  );
}
