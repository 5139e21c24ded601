import { batch, computed, type Signal, signal } from "@preact/signals";
import { createContext } from "preact";
import { useContext } from "preact/hooks";
import type { Method, Params, Result } from "./channel";
import { type Client, LOST, reason } from "./client";
import { visitOf } from "./frames";
import { Navigator } from "./graph/navigator";
import { type ColourMode, colouring, measure } from "./metrics";
import type {
  Check,
  Outline,
  Report,
  Source,
  Spot,
  State,
  StepFacts,
  View,
  Visit,
} from "./protocol";

export type Tab = "Node" | "Tensor" | "Findings" | "Values" | "Breakpoints" | "Profile";

/** What the kernel last said, and what the person has chosen to look at. */
export class Store {
  readonly state = signal<State | null>(null);
  /** How many steps have run. Unlike the rest of the state, it also follows a run as it goes. */
  readonly reached = signal(0);
  readonly steps = signal<StepFacts[]>([]);
  readonly main = signal<Outline | null>(null);
  readonly report = signal<Report | null>(null);
  readonly checks = signal<Check[]>([]);
  readonly failure = signal<string | null>(null);
  /** What the last command did that is not plain to see. */
  readonly notice = signal<string | null>(null);
  readonly lost = signal(false);
  readonly tab = signal<Tab>("Node");
  readonly colour = signal<ColourMode>("operator");
  /** The value picked for the Tensor panel. Without one, it shows the selected node's. */
  readonly tensor = signal<Source | null>(null);
  /** The view of compared values that was last chosen, and the value that it was chosen for. */
  private readonly view = signal<View>("identical");
  private readonly viewed = signal<string | null>(null);
  readonly navigator: Navigator;

  private readonly requests = signal(0);
  /** False while a reply or a layout is on its way, which may yet change or move what is shown. */
  readonly settled = computed(() => !this.requests.value && !this.navigator.layouts.value);
  /** False in a saved report. */
  readonly live = computed(() => this.state.value?.stop != null);
  readonly drivable = computed(
    () => this.live.value && !this.state.value?.closed && !this.lost.value,
  );
  readonly done = computed(() => this.state.value?.done ?? 0);
  /** Changes whenever values may have, so that the panels ask again. */
  readonly moment = computed(() => {
    const state = this.state.value;
    return `${state?.epoch} ${state?.done} ${state?.report} ${state?.stop?.node?.address} ${state?.closed}`;
  });
  /** What is known of each node of the graph on show. */
  readonly metrics = computed(() => {
    const outline = this.navigator.outline.value;
    if (!outline) return null;
    const frame = this.navigator.frame.value;
    return measure(outline, frame, {
      steps: this.steps.value,
      done: this.live.value ? this.done.value : Number.POSITIVE_INFINITY,
      report: this.report.value,
      checks: this.checks.value,
      level: this.state.value?.stack.find((level) => level.frame === frame),
    });
  });
  readonly colouring = computed(() => {
    const closed = [...(this.navigator.scene.value?.boxes.values() ?? [])].filter((b) => !b.open);
    const shown = closed.flatMap(({ id }) => this.metrics.value?.boxes.get(id) ?? []);
    return colouring(this.colour.value, shown, this.report.value);
  });

  /** How many commands the kernel has yet to finish. */
  unanswered = 0;
  private fetchingSteps = false;

  constructor(readonly client: Client) {
    this.navigator = new Navigator(client, () =>
      [
        ...(this.state.value?.stack.slice(-1) ?? []),
        ...(this.report.value?.findings.flatMap(({ nodes }) => nodes) ?? []),
      ].map(({ frame }) => frame),
    );
    client.onState = (state) => this.receive(state);
    client.onWaiting = (requests) => {
      this.requests.value = requests;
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

  /** Resolves to the reply, or to undefined if the kernel did not do it. */
  async command<M extends Method>(method: M, params: Params<M>): Promise<Result<M> | undefined> {
    this.failure.value = this.notice.value = null;
    const reply = this.client.request(method, params);
    this.attempt(reply);
    this.unanswered += 1;
    const result = await reply.catch(() => undefined);
    this.unanswered -= 1;
    return result;
  }

  toggleBreakpoint({ graph, index }: Spot): void {
    void this.command("toggle_breakpoint", { graph, index });
  }

  async runTo(visit: Visit): Promise<void> {
    await this.command("goto", visitOf(visit));
  }

  /** Selects a node of the graph on show, in the frame on show. */
  select(spot: Spot): void {
    this.tensor.value = this.viewed.value = null;
    this.navigator.selected.value = { ...spot, frame: this.navigator.frame.value };
  }

  reveal(target: Spot | Visit): void {
    this.tensor.value = this.viewed.value = null;
    this.attempt(this.navigator.reveal(target));
  }

  inspect(at: Pick<Source, "graph" | "frame" | "index">, name: string, view?: View): void {
    const { graph, frame, index } = at;
    batch(() => {
      if (view) this.chooseView(name, view);
      else this.viewed.value = null;
      this.tensor.value = { graph, frame, index, name, path: [], view: this.view.value };
      this.tab.value = "Tensor";
    });
  }

  chooseView(name: string, view: View): void {
    batch(() => {
      this.view.value = view;
      this.viewed.value = name;
    });
  }

  /** A model's output opens end to end, however it is reached. Others keep the last choice. */
  viewOf({ graph, name }: Pick<Source, "graph" | "name">): View {
    const boxes = graph || this.viewed.value === name ? {} : (this.main.value?.boxes ?? {});
    const isOutput = Object.values(boxes).some((b) => b.kind === "output" && b.value === name);
    return isOutput ? "end to end" : this.view.value;
  }

  private receive(state: State): void {
    const before = this.state.value;
    if (before && before.serial > state.serial) return;
    this.reached.value = state.done;
    if (before && state.busy) {
      // Following a run as it goes would only slow it down, and Pause with it.
      const { serial, busy, breakpoints } = state;
      this.state.value = { ...before, serial, busy, breakpoints };
      return;
    }
    batch(() => {
      this.state.value = state;
      if (before?.epoch !== state.epoch) this.steps.value = [];
      if (state.newest && this.steps.value.length === state.recorded - 1) {
        this.steps.value = [...this.steps.value, state.newest];
      }
      if (state.report !== before?.report) {
        this.report.value = null;
        this.checks.value = [];
      }
      const reopened = before?.opened !== state.opened;
      if (reopened) {
        this.navigator.forget();
        this.tensor.value = null;
      }
      if (state.model !== null) this.follow(reopened ? null : before, state);
    });
    if (state.report && state.report !== before?.report)
      this.attempt(this.fetchReport(state.report, !returnsToSession(before, state)));
    this.attempt(this.fetchSteps());
  }

  private follow(before: State | null, { stop, done, changes }: State): void {
    if (!before) {
      this.attempt(this.fetchMain());
      const underWay = stop?.node && stop.reason !== "start" ? stop.node : null;
      this.attempt(underWay ? this.navigator.reveal(underWay) : this.navigator.open(stop?.node));
    } else if (before.stop?.node?.address !== stop?.node?.address || before.done !== done) {
      // A fork may go back to a value's reader, and the edited value stays on show.
      if (changes.length <= before.changes.length) this.tensor.value = null;
      this.attempt(stop?.node ? this.navigator.reveal(stop.node, "follow") : this.showEnd());
    }
  }

  private async fetchMain(): Promise<void> {
    this.main.value = await this.navigator.outlineOf("");
  }

  private async showEnd(): Promise<void> {
    const { nodes } = await this.navigator.outlineOf("");
    if (nodes.length) await this.navigator.reveal({ graph: "", index: nodes.length - 1 }, "follow");
  }

  /** With `lead`, it also turns to the first finding. */
  private async fetchReport(version: number, lead: boolean): Promise<void> {
    const stale = () => this.state.value?.report !== version;
    const report = await this.client.request("report", {});
    if (stale()) return;
    batch(() => {
      this.report.value = report;
      if (lead) this.tab.value = "Findings";
    });
    const culprit = report.findings[0]?.nodes[0];
    if (culprit && lead) this.reveal(culprit);
    // The errors of all values take a while to compute, so they follow the findings.
    await fill(this.checks, (start) =>
      stale() || start >= report.checked ? null : this.client.request("checks", { start }),
    );
  }

  /** A session's steps only grow, so only the new ones are asked for. */
  private async fetchSteps(): Promise<void> {
    if (this.fetchingSteps) return;
    this.fetchingSteps = true;
    const wanted = (start: number) => {
      const state = this.state.value;
      return !!state && !state.busy && start < state.recorded;
    };
    try {
      while (wanted(this.steps.value.length)) {
        const page = (start: number) =>
          wanted(start) ? this.client.request("steps", { start }) : null;
        if (!(await fill(this.steps, page))) return;
      }
    } finally {
      this.fetchingSteps = false;
    }
  }
}

/** Whether Undo has gone back to where the person was stepping. Its report is then no news. */
function returnsToSession(before: State | null, { changes, stop }: State): boolean {
  const undone = before?.changes[changes.length];
  return !!undone && !!stop && (undone.kind === "fork" || stop.reason !== "start");
}

/**
 * Appends pages until there is no more to ask for, or the list is replaced. Resolves to false if
 * a page is empty. All is drawn again when the list changes, so a long one grows in larger leaps.
 */
async function fill<Item>(
  list: Signal<Item[]>,
  page: (start: number) => Promise<Item[]> | null,
): Promise<boolean> {
  let [known, fresh] = [list.value, [] as Item[]];
  for (;;) {
    const more = await page(known.length + fresh.length);
    if (known !== list.value) return true;
    fresh = fresh.concat(more ?? []);
    if (fresh.length && (!more?.length || fresh.length > known.length / 2)) {
      [known, fresh] = [known.concat(fresh), []];
      list.value = known;
    }
    if (!more?.length) return more === null;
  }
}

export const StoreContext = createContext<Store | null>(null);

export function useStore(): Store {
  return useContext(StoreContext) as Store;
}
