import { batch, computed, signal } from "@preact/signals";
import type { Client } from "../client";
import type { Outline, Spot } from "../protocol";
import { runGraphviz } from "./graphviz";
import { groupsAround, Layouter, ROOT, type Scene } from "./layout";

/** A graph with no more boxes than this opens with nothing folded. */
const SMALL = 60;

/** What the view scrolls to: a box to bring into sight, or a group to keep where it was. */
export interface Focus {
  box: string;
  how: "reveal" | "hold";
}

interface Folds {
  layouter: Layouter;
  opened: Set<string>;
  /** Opened only to show a node, and so folded again when another must be shown. */
  passing: Set<string>;
}

/** Which graph is shown, which of its groups are open, and which node is selected. */
export class Navigator {
  readonly scene = signal<Scene | null>(null);
  readonly focus = signal<Focus | null>(null);
  readonly selected = signal<Spot | null>(null);
  readonly arithmetic = signal(false);
  readonly outline = computed(() => this.scene.value?.outline ?? null);
  private readonly graphs = new Map<string, Promise<Folds>>();
  private turn = 0;

  constructor(private readonly client: Client) {}

  async outlineOf(graph: string): Promise<Outline> {
    return (await this.foldsOf(graph)).layouter.outline;
  }

  /** Selects a node and brings it into sight, unfolding what hides it. */
  async reveal(spot: Spot): Promise<void> {
    this.selected.value = { graph: spot.graph, index: spot.index };
    await this.show(spot.graph, ({ layouter: { outline }, opened, passing }) => {
      const { box } = outline.nodes[spot.index];
      const around = groupsAround(outline, box).filter((group) => !opened.has(group));
      if (around.some((group) => !passing.has(group))) {
        passing.clear();
        for (const group of around) passing.add(group);
      }
      return { box, how: "reveal" };
    });
  }

  async enter(graph: string): Promise<void> {
    await this.show(graph, ({ layouter }) => {
      const [box] = layouter.outline.groups[ROOT].children;
      return box ? { box, how: "reveal" } : null;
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
      const spot = this.selected.value;
      const node = spot?.graph === this.shownKey && layouter.outline.nodes[spot.index];
      return node ? { box: node.box, how: "reveal" } : null;
    });
  }

  async toggleArithmetic(): Promise<void> {
    this.arithmetic.value = !this.arithmetic.value;
    const spot = this.selected.value;
    await (spot?.graph === this.shownKey ? this.reveal(spot) : this.enter(this.shownKey));
  }

  forget(): void {
    this.graphs.clear();
    this.scene.value = this.selected.value = null;
  }

  private get shownKey(): string {
    return this.outline.value?.key ?? "";
  }

  private async show(graph: string, change: (folds: Folds) => Focus | null): Promise<void> {
    const turn = ++this.turn;
    const folds = await this.foldsOf(graph);
    if (turn !== this.turn) return;
    const focus = change(folds);
    const scene = await folds.layouter.scene(new Set([...folds.opened, ...folds.passing]));
    if (turn !== this.turn) return;
    batch(() => {
      this.scene.value = scene;
      this.focus.value = focus;
    });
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

/** Opens a group that holds most of the model, since alone it would say nothing. */
function firstOpened({ boxes, groups }: Outline): Set<string> {
  const all = Object.values(boxes);
  if (all.length <= SMALL) return new Set(Object.keys(groups));
  const half = all.filter((box) => box.kind === "node").length / 2;
  return new Set(Object.keys(groups).filter((id) => (boxes[id]?.size ?? 0) > half));
}
