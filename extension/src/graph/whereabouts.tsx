import { Button } from "../controls";
import { useStore } from "../store";
import { groupsAround, type Scene } from "./layout";

/** The open groups around the selected node, whose own headers are mostly out of sight. */
export function Whereabouts({ scene, onFold }: { scene: Scene; onFold: (group: string) => void }) {
  const { outline, boxes } = scene;
  const spot = useStore().navigator.selected.value;
  const around =
    spot?.graph === outline.key ? groupsAround(outline, outline.nodes[spot.index].box) : [];
  const open = around.filter((group) => boxes.get(group)?.open).reverse();
  if (open.length < 2) return null;
  return (
    <nav class="breadcrumb whereabouts" aria-label="Open groups">
      {open.map((group) => (
        <Button key={group} class="link" title="Fold" onClick={() => onFold(group)}>
          {outline.boxes[group].title}
        </Button>
      ))}
    </nav>
  );
}
