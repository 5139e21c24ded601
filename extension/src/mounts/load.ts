import type { Channel, MountOptions } from "../channel";
import { Client, reason } from "../client";

/**
 * Fetches the workbench through the channel and shows it in `host`. Returns the function that
 * removes it. The mounts stay a few kilobytes this way, and so does a saved notebook.
 */
export function load(host: HTMLElement, channel: Channel, options: MountOptions): () => void {
  const client = new Client(channel);
  let removed = false;
  let unmount = () => {};
  const show = async () => {
    const script = await client.script("workbench.js");
    const workbench: typeof import("../main") = await import(/* webpackIgnore: true */ script);
    if (removed) return;
    host.replaceChildren();
    unmount = workbench.mount(host, client, options);
  };
  show().catch((error) => {
    host.textContent = `The debugger could not be shown. ${reason(error)}`;
  });
  return () => {
    removed = true;
    unmount();
    client.close();
  };
}
