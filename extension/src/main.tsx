/** The workbench. Each of the three mounts loads this bundle and calls `mount`. */

import { render } from "preact";
import type { MountOptions } from "./channel";
import type { Client } from "./client";
import { Store, StoreContext } from "./store";
import styles from "./styles/index.css";
import { Workbench } from "./workbench";

export function mount(host: HTMLElement, client: Client, options: MountOptions): () => void {
  render(
    <StoreContext.Provider value={new Store(client)}>
      {/* Beside the workbench and not in the page's head, which a shadow root would not see. */}
      <style>{styles + hiding(options.replaces)}</style>
      <Workbench fill={options.fill} />
    </StoreContext.Provider>,
    host,
  );
  return () => render(null, host);
}

function hiding(id?: string): string {
  if (!id) return "";
  const summary = `#${CSS.escape(id)}`;
  return `${summary}, .jp-OutputArea-child:has(${summary}) { display: none !important }`;
}
