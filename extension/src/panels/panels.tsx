import { type Tab, useStore } from "../store";
import { TensorPanel } from "../tensor/panel";
import { BreakpointsPanel } from "./breakpoints";
import { FindingsPanel } from "./findings";
import { NodePanel } from "./node";
import { ProfilePanel } from "./profile";
import { ValuesPanel } from "./values";

const PANELS = {
  Node: NodePanel,
  Tensor: TensorPanel,
  Findings: FindingsPanel,
  Values: ValuesPanel,
  Breakpoints: BreakpointsPanel,
  Profile: ProfilePanel,
};
const NEED_A_SESSION: Tab[] = ["Values", "Breakpoints"];

export function Panels() {
  const store = useStore();
  const tabs = (Object.keys(PANELS) as Tab[]).filter(
    (tab) => store.live.value || !NEED_A_SESSION.includes(tab),
  );
  const counts: Partial<Record<Tab, number>> = {
    Findings: store.report.value?.findings.length,
    Breakpoints: store.state.value?.breakpoints.length,
  };
  const Panel = PANELS[store.tab.value];
  return (
    <div class="panels">
      <div role="tablist">
        {tabs.map((tab) => (
          <button
            key={tab}
            type="button"
            role="tab"
            aria-selected={tab === store.tab.value}
            onClick={() => {
              store.tab.value = tab;
            }}
          >
            {tab}
            {!!counts[tab] && (
              <span class={`tally ${tab.toLowerCase()}`} aria-hidden="true">
                {counts[tab]}
              </span>
            )}
          </button>
        ))}
      </div>
      <div role="tabpanel" key={store.tab.value}>
        <Panel />
      </div>
    </div>
  );
}
