import { ANALYSES, MOVES, type Plain, perform } from "./actions";
import type { Store } from "./store";

const KEYS = new Map<string, Plain>([
  ...[...MOVES, ...ANALYSES].map(([method, , , key]) => [key, method] as const),
  ["e", "expand"],
]);
const EDITING = new Set("acvxyz");

/** Saving, running the cell and the like. A plain letter would insert or delete a cell. */
function isForTheNotebook({ key, ctrlKey, metaKey, altKey, shiftKey }: KeyboardEvent): boolean {
  if (ctrlKey || metaKey) return !EDITING.has(key.toLowerCase());
  return altKey || (shiftKey && key === "Enter");
}

export function handleKey(store: Store, event: KeyboardEvent): void {
  const root = event.currentTarget as HTMLElement;
  const typing = (event.target as Element).matches("select, input:not([type=checkbox])");
  if (isForTheNotebook(event)) {
    // A notebook takes none of its keys while a field has the focus.
    if (typing && event.key === "Enter") root.focus({ preventScroll: true });
    return;
  }
  event.stopPropagation();
  if (event.key === "Escape") {
    const outside = root.parentElement?.closest<HTMLElement>(".jp-Cell, [tabindex]");
    (typing ? root : outside)?.focus({ preventScroll: true });
    if (!typing) (event.target as HTMLElement).blur();
    return;
  }
  if (event.ctrlKey || event.metaKey || (typing && event.key !== "F9")) return;
  const method = KEYS.get(event.key);
  const selected = store.navigator.selected.value;
  if (event.key === "/") {
    root.querySelector<HTMLElement>(".search input")?.focus();
  } else if (!store.drivable.value) {
    return;
  } else if (event.key === "F9" && selected) {
    store.toggleBreakpoint(selected);
  } else if (method) {
    // A key held down must not pile up commands faster than the kernel runs them.
    if (!(event.repeat && store.unanswered)) void perform(store, method);
  } else {
    return;
  }
  event.preventDefault();
}
