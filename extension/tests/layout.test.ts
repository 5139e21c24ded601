import assert from "node:assert/strict";
import { test } from "node:test";
import {
  groupsAround,
  HEADER,
  Layouter,
  type Placed,
  type Point,
  ROOT,
  type Scene,
  shownFor,
} from "../src/graph/layout";
import { graphviz, groupOf, indexNamed, MAIN } from "./support";

const GROUPS = Object.keys(MAIN.groups).filter((id) => id !== ROOT);
const layouter = new Layouter(MAIN, graphviz);

/** Checks the scene of every combination of open and folded groups. */
async function inEveryFolding(verify: (scene: Scene, open: Set<string>) => void): Promise<void> {
  assert.equal(GROUPS.length, 6);
  for (let bits = 0; bits < 2 ** GROUPS.length; bits++) {
    const open = new Set(GROUPS.filter((_, at) => bits & (1 << at)));
    verify(await layouter.scene(open), open);
  }
}

function touches({ x, y, w, h }: Placed, [px, py]: Point): boolean {
  return px >= x - 2 && px <= x + w + 2 && py >= y - 2 && py <= y + h + 2;
}

test("a box is drawn exactly when every group around it is open", () =>
  inEveryFolding(({ boxes }, open) => {
    const visible = Object.keys(MAIN.boxes).filter((id) =>
      groupsAround(MAIN, id).every((group) => open.has(group)),
    );
    assert.deepEqual([...boxes.keys()].sort(), visible.sort());
  }));

test("a box lies inside its group, below the header, and is listed after it", () =>
  inEveryFolding((scene) => {
    const order = [...scene.boxes.keys()];
    for (const { id, box, x, y, w, h } of scene.boxes.values()) {
      const group = scene.boxes.get(box.parent);
      const outer = group ?? { x: 0, y: 0, w: scene.w, h: scene.h };
      assert.ok(x >= outer.x && x + w <= outer.x + outer.w, id);
      assert.ok(y >= outer.y + (group ? HEADER : 0) && y + h <= outer.y + outer.h, id);
      assert.ok(order.indexOf(box.parent) < order.indexOf(id), id);
    }
  }));

test("the boxes of one group never overlap", () =>
  inEveryFolding(({ boxes }) => {
    for (const a of boxes.values()) {
      for (const b of boxes.values()) {
        if (a === b || a.box.parent !== b.box.parent) continue;
        const apart = a.x + a.w <= b.x || b.x + b.w <= a.x || a.y + a.h <= b.y || b.y + b.h <= a.y;
        assert.ok(apart, `${a.id} and ${b.id}`);
      }
    }
  }));

test("each wire of an open group is drawn once, as a cubic spline that runs down", () =>
  inEveryFolding(({ boxes, routes }) => {
    const open = [ROOT, ...GROUPS.filter((id) => boxes.get(id)?.open)];
    const wires = open.flatMap((id) => MAIN.groups[id].wires);
    assert.equal(routes.length, wires.length);
    assert.deepEqual(new Set(routes.map(({ wire }) => wire)), new Set(wires));
    for (const { wire, points } of routes) {
      assert.equal(points.length % 3, 1, wire.value);
      assert.ok(points[0][1] < points[points.length - 1][1], wire.value);
    }
  }));

test("a wire ends on a closed box, or exactly where its next piece begins", () =>
  inEveryFolding(({ boxes, routes }) => {
    for (const { wire, points } of routes) {
      const others = routes.filter((other) => other.wire.value === wire.value);
      const ends = [
        [wire.tail, points[0], others.map((other) => other.points[other.points.length - 1])],
        [wire.head, points[points.length - 1], others.map((other) => other.points[0])],
      ] as const;
      for (const [id, end, joints] of ends) {
        const box = boxes.get(id);
        const meets = ([x, y]: Point) => Math.hypot(x - end[0], y - end[1]) < 1e-6;
        assert.ok(box && !box.open ? touches(box, end) : joints.some(meets), `${wire.value} ${id}`);
      }
    }
  }));

test("opening a group lays out only that group and those around it", async () => {
  let layouts = 0;
  const counting = new Layouter(MAIN, (dot) => {
    layouts += 1;
    return graphviz(dot);
  });
  const mlp = groupOf("/layer.1/mlp/Relu");
  const others = new Set(GROUPS.filter((id) => id !== mlp));
  const before = await counting.scene(others);

  layouts = 0;
  await counting.scene(new Set(GROUPS));
  assert.equal(layouts, 3);

  assert.equal(await counting.scene(others), before);
  assert.equal(layouts, 3);
});

test("a hidden node is shown as the outermost folded group around it", async () => {
  const { box } = MAIN.nodes[indexNamed("/layer.0/mlp/Relu")];
  const [mlp, layer] = [groupOf("/layer.0/mlp/Relu"), groupOf("/layer.0/Add")];
  const shown = async (...open: string[]) => shownFor(await layouter.scene(new Set(open)), box).id;

  assert.deepEqual(groupsAround(MAIN, box), [mlp, layer]);
  assert.equal(await shown(), layer);
  assert.equal(await shown(mlp), layer);
  assert.equal(await shown(layer), mlp);
  assert.equal(await shown(layer, mlp), box);
});
