import { batch, computed, signal } from "@preact/signals";
import { createContext } from "preact";
import { useContext } from "preact/hooks";
import { type Client, LOST, reason } from "./client";
import { Navigator } from "./graph/navigator";
import { type ColourMode, colouring, measure } from "./metrics";
import type {
  Check,
  Method,
  Outline,
  Progress,
  Report,
  Requests,
  Source,
  Spot,
  State,
  StepFacts,
} from "./protocol";

export type Tab = "Node" | "Tensor" | "Findings" | "Values" | "Breakpoints" | "Profile";

/** What the kernel last said, and what the person has chosen to look at. */
export class Store {
  readonly state = signal<State | null>(null);
  readonly progress = signal<Progress | null>(null);
  readonly steps = signal<StepFacts[]>([]);
  readonly main = signal<Outline | null>(null);
  readonly report = signal<Report | null>(null);
  readonly checks = signal<Check[]>([]);
  readonly failure = signal<string | null>(null);
  readonly lost = signal(false);
  readonly tab = signal<Tab>("Node");
  readonly colour = signal<ColourMode>("operator");
  /** The value picked for the Tensor panel. Without one, it shows the selected node's. */
  readonly tensor = signal<Source | null>(null);
  readonly navigator: Navigator;

  /** False in a saved report. */
  readonly live = computed(() => this.state.value?.stop != null);
  readonly done = computed(() => this.state.value?.done ?? 0);
  /** Changes whenever values may have, so that the panels ask again. */
  readonly moment = computed(() => {
    const state = this.state.value;
    return `${state?.epoch} ${state?.done} ${state?.report} ${state?.stop?.node?.address}`;
  });
  /** What is known of each node of the graph on show. */
  readonly metrics = computed(() => {
    const outline = this.navigator.outline.value;
    if (!outline) return null;
    const done = this.live.value ? this.done.value : Number.POSITIVE_INFINITY;
    const frame = this.state.value?.stack.find(({ graph }) => graph === outline.key);
    return measure(
      outline,
      this.steps.value,
      done,
      this.report.value,
      this.checks.value,
      frame?.shapes ?? {},
    );
  });
  readonly colouring = computed(() => {
    const closed = [...(this.navigator.scene.value?.boxes.values() ?? [])].filter((b) => !b.open);
    const shown = closed.flatMap(({ id }) => this.metrics.value?.boxes.get(id) ?? []);
    return colouring(this.colour.value, shown);
  });

  /** How many commands the kernel has yet to finish. */
  unanswered = 0;
  private fetchingSteps = false;

  constructor(readonly client: Client) {
    this.navigator = new Navigator(client);
    client.onEvent = (event) => {
      if (event.event === "state") this.receive(event.state);
      else this.progress.value = event.progress;
    };
    client.onLost = () => {
      this.lost.value = true;
      this.failure.value = LOST;
    };
    this.attempt(client.request("state", {}).then((state) => this.receive(state)));
    this.attempt(client.script("layout.js"));
  }

  /** Shows the failure of work that nothing else waits for. */
  attempt(work: Promise<unknown>): void {
    work.catch((error) => {
      this.failure.value = reason(error);
    });
  }

  /** Resolves to whether the kernel did it. */
  async command<M extends Method>(method: M, params: Requests[M][0]): Promise<boolean> {
    this.failure.value = null;
    const reply = this.client.request(method, params);
    this.attempt(reply);
    this.unanswered += 1;
    const succeeded = await reply.then(() => true).catch(() => false);
    this.unanswered -= 1;
    return succeeded;
  }

  select(spot: Spot): void {
    this.tensor.value = null;
    this.navigator.selected.value = spot;
  }

  reveal(spot: Spot): void {
    this.tensor.value = null;
    this.attempt(this.navigator.reveal(spot));
  }

  inspect(graph: string, index: number | null, name: string): void {
    batch(() => {
      this.tensor.value = { graph, index, name, path: [] };
      this.tab.value = "Tensor";
    });
  }

  private receive(state: State): void {
    const before = this.state.value;
    if (before && before.serial > state.serial) return;
    if (before && state.busy) {
      // Following a run as it goes would only slow it down, and Pause with it.
      const { serial, busy, breakpoints } = state;
      this.state.value = { ...before, serial, busy, breakpoints };
      return;
    }
    batch(() => {
      this.state.value = state;
      this.progress.value = null;
      if (before?.epoch !== state.epoch) this.steps.value = [];
      if (state.newest && this.steps.value.length === state.recorded - 1) {
        this.steps.value = [...this.steps.value, state.newest];
      }
      if (state.report !== before?.report) {
        this.report.value = null;
        this.checks.value = [];
      }
      const reopened = before?.setup?.opened !== state.setup?.opened;
      if (reopened) this.navigator.forget();
      if (state.model !== null) this.follow(reopened ? null : before, state);
    });
    if (state.report && state.report !== before?.report)
      this.attempt(this.fetchReport(state.report));
    this.attempt(this.fetchSteps());
  }

  private follow(before: State | null, { stop, done }: State): void {
    const first = !before?.model;
    const moved = before?.stop?.node?.address !== stop?.node?.address || before?.done !== done;
    if (first) this.attempt(this.fetchMain());
    if (stop?.node && (first || moved)) this.reveal(stop.node);
    else if (first) this.attempt(this.navigator.enter(""));
    else if (moved) this.attempt(this.showEnd());
  }

  private async fetchMain(): Promise<void> {
    this.main.value = await this.navigator.outlineOf("");
  }

  private async showEnd(): Promise<void> {
    const { nodes } = await this.navigator.outlineOf("");
    if (nodes.length) this.reveal({ graph: "", index: nodes.length - 1 });
  }

  private async fetchReport(version: number): Promise<void> {
    const stale = () => this.state.value?.report !== version;
    const report = await this.client.request("report", {});
    if (stale()) return;
    batch(() => {
      this.report.value = report;
      this.tab.value = "Findings";
    });
    const culprit = report.findings[0]?.nodes[0];
    if (culprit) this.reveal(culprit);
    // The errors of all values take a while to compute, so they follow the findings.
    while (this.checks.value.length < report.checked) {
      const more = await this.client.request("checks", { start: this.checks.value.length });
      if (stale() || !more.length) return;
      this.checks.value = this.checks.value.concat(more);
    }
  }

  /** A session's steps only grow, so only the new ones are asked for. */
  private async fetchSteps(): Promise<void> {
    if (this.fetchingSteps) return;
    this.fetchingSteps = true;
    try {
      while (this.steps.value.length < (this.state.value?.recorded ?? 0)) {
        const known = this.steps.value;
        const more = await this.client.request("steps", { start: known.length });
        if (known !== this.steps.value) continue;
        if (!more.length) return;
        this.steps.value = known.concat(more);
      }
    } finally {
      this.fetchingSteps = false;
    }
  }
}

export const StoreContext = createContext<Store | null>(null);

export function useStore(): Store {
  return useContext(StoreContext) as Store;
}
