/** The workbench. Each of the three mounts loads this bundle and calls `mount`. */

import { render } from "preact";
import type { Client } from "./client";
import type { MountOptions } from "./protocol";
import { Store, StoreContext } from "./store";
import styles from "./styles/index.css";
import { Workbench } from "./workbench";

export function mount(host: HTMLElement, client: Client, { fill }: MountOptions): () => void {
  addStyles();
  render(
    <StoreContext.Provider value={new Store(client)}>
      <Workbench fill={fill} />
    </StoreContext.Provider>,
    host,
  );
  return () => render(null, host);
}

function addStyles(): void {
  const id = `onnxdbg-${SOURCES_HASH}`;
  if (document.getElementById(id)) return;
  document.head.append(Object.assign(document.createElement("style"), { id, textContent: styles }));
}
