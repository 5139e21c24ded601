import { batch, computed, signal } from "@preact/signals";
import type { Client } from "../client";
import { frameNear, visitOf } from "../frames";
import type { Outline, Spot, Visit } from "../protocol";
import { runGraphviz } from "./graphviz";
import { groupsAround, Layouter, ROOT, type Scene } from "./layout";

/** A graph with no more boxes than this opens with nothing folded. */
const SMALL = 60;

/**
 * What the view scrolls to. "reveal" and "follow" bring a box into sight, for a person who asked
 * for it and for the session. "hold" keeps a group where it was, and "overview" fits the graph.
 */
export interface Focus {
  box: string;
  how: "reveal" | "follow" | "hold" | "overview";
}

interface Folds {
  layouter: Layouter;
  opened: Set<string>;
  /** Opened only to show a node, and so folded again when another must be shown. */
  passing: Set<string>;
}

/** Which frame of which graph is shown, which groups are open, and which execution is selected. */
export class Navigator {
  readonly scene = signal<Scene | null>(null);
  readonly focus = signal<Focus | null>(null);
  readonly selected = signal<Visit | null>(null);
  readonly frame = signal("");
  readonly arithmetic = signal(false);
  /** How many scenes are being laid out. */
  readonly layouts = signal(0);
  readonly outline = computed(() => this.scene.value?.outline ?? null);
  private readonly graphs = new Map<string, Promise<Folds>>();
  private turn = 0;

  /** `notable` are the frames to prefer, where a loop is opened without an iteration. */
  constructor(
    private readonly client: Client,
    private readonly notable: () => string[],
  ) {}

  async outlineOf(graph: string): Promise<Outline> {
    return (await this.foldsOf(graph)).layouter.outline;
  }

  /** Shows the main graph from afar, with this node selected. */
  async open(first?: Visit | null): Promise<void> {
    await this.show("", ({ layouter: { outline } }) => {
      if (first) this.selected.value = visitOf(first);
      return overview(outline);
    });
  }

  /** Selects an execution and brings it into sight, unfolding what hides it. */
  async reveal(target: Spot | Visit, how: Focus["how"] = "reveal"): Promise<void> {
    const { graph, index } = target;
    const change = ({ layouter: { outline }, opened, passing }: Folds, frame: string) => {
      this.selected.value = { graph, index, frame };
      const { box } = outline.nodes[index];
      const around = groupsAround(outline, box).filter((group) => !opened.has(group));
      if (around.some((group) => !passing.has(group))) {
        passing.clear();
        for (const group of around) passing.add(group);
      }
      return { box, how };
    };
    await this.show(graph, change, "frame" in target ? target.frame : undefined);
  }

  async enter(graph: string, frame?: string): Promise<void> {
    await this.show(graph, ({ layouter }) => overview(layouter.outline), frame);
  }

  /** Shows another iteration of the graph on show. `near` is a frame of the loop's body. */
  turnTo(near: string): void {
    const frame = frameNear(this.outline.value?.trail ?? [], [near]);
    const selected = this.selected.value;
    batch(() => {
      this.frame.value = frame;
      this.selected.value = selected?.graph === this.shownKey ? { ...selected, frame } : null;
    });
  }

  async toggle(group: string): Promise<void> {
    await this.show(this.shownKey, ({ layouter, opened, passing }) => {
      const wasOpen = [opened.delete(group), passing.delete(group)].includes(true);
      for (const around of groupsAround(layouter.outline, group)) opened.add(around);
      if (!wasOpen) opened.add(group);
      return { box: group, how: "hold" };
    });
  }

  async foldAll(): Promise<void> {
    await this.show(this.shownKey, ({ layouter, opened, passing }) => {
      opened.clear();
      passing.clear();
      return overview(layouter.outline);
    });
  }

  async toggleArithmetic(): Promise<void> {
    this.arithmetic.value = !this.arithmetic.value;
    const spot = this.selected.value;
    await (spot?.graph === this.shownKey ? this.reveal(spot) : this.enter(this.shownKey));
  }

  forget(): void {
    this.graphs.clear();
    this.turn += 1;
    this.scene.value = this.selected.value = null;
    this.frame.value = "";
  }

  private get shownKey(): string {
    return this.outline.value?.key ?? "";
  }

  private async show(
    graph: string,
    change: (folds: Folds, frame: string) => Focus | null,
    wanted?: string,
  ): Promise<void> {
    const turn = ++this.turn;
    const folds = await this.foldsOf(graph);
    if (turn !== this.turn) return;
    const near = [this.frame.value, ...this.notable()];
    const frame = wanted ?? frameNear(folds.layouter.outline.trail, near);
    const focus = change(folds, frame);
    const scene = await this.layOut(folds);
    if (turn !== this.turn) return;
    batch(() => {
      this.scene.value = scene;
      this.frame.value = frame;
      this.focus.value = focus;
    });
  }

  private async layOut({ layouter, opened, passing }: Folds): Promise<Scene> {
    this.layouts.value += 1;
    try {
      return await layouter.scene(new Set([...opened, ...passing]));
    } finally {
      this.layouts.value -= 1;
    }
  }

  private foldsOf(graph: string): Promise<Folds> {
    const arithmetic = this.arithmetic.value;
    const key = `${graph} ${arithmetic}`;
    let folds = this.graphs.get(key);
    if (!folds) {
      folds = this.client.request("outline", { graph, arithmetic }).then((outline) => ({
        layouter: new Layouter(outline, (dot) => runGraphviz(this.client, dot)),
        opened: firstOpened(outline),
        passing: new Set(),
      }));
      folds.catch(() => this.graphs.delete(key));
      this.graphs.set(key, folds);
    }
    return folds;
  }
}

function overview({ groups }: Outline): Focus | null {
  const [box] = groups[ROOT].children;
  return box ? { box, how: "overview" } : null;
}

/** Opens a group that holds most of the model, unless the groups beside it say enough. */
function firstOpened({ boxes, groups }: Outline): Set<string> {
  const all = Object.values(boxes);
  if (all.length <= SMALL) return new Set(Object.keys(groups));
  const half = all.filter((box) => box.kind === "node").length / 2;
  const isAlmostAlone = (id: string) =>
    groups[boxes[id].parent].children.filter((child) => child in groups).length <= 3;
  return new Set(
    Object.keys(groups).filter((id) => (boxes[id]?.size ?? 0) > half && isAlmostAlone(id)),
  );
}
