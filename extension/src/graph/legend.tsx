import { interpolateViridis } from "d3-scale-chromatic";
import { Ramp, Swatch } from "../controls";
import { STATUSES } from "../metrics";
import { useStore } from "../store";

export function Legend() {
  const store = useStore();
  const mode = store.colour.value;
  const { ends } = store.colouring.value;
  if (mode === "operator") return null;
  return (
    <div class="legend">
      {mode === "status" &&
        STATUSES.map(({ label, colour }) => (
          <Swatch key={label} colour={colour}>
            {label}
          </Swatch>
        ))}
      {mode !== "status" && <span>{mode === "range" ? "largest magnitude" : mode}</span>}
      {ends && <Ramp ends={ends} colourAt={interpolateViridis} />}
      {mode !== "status" && !ends && (
        <span>is known after {mode.endsWith("error") ? "a comparison" : "a node has run"}</span>
      )}
    </div>
  );
}
