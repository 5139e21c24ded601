/** How a mount reaches its data. The messages themselves are in `protocol.ts`. */

import type { Announcement, Reply, Request, Requests } from "./protocol";

export type Method = keyof Requests;
export type Params<M extends Method> = Requests[M][0];
export type Result<M extends Method> = Requests[M][1];
export type Message = Reply | Announcement;

export interface Channel {
  send(request: Request): void;
  /** Returns the function that stops listening. */
  listen(
    onMessage: (message: Message, buffers: DataView[]) => void,
    onLost: () => void,
  ): () => void;
  /** Interrupts the kernel, where the host allows that. */
  interrupt?: () => void;
}

export interface MountOptions {
  /** Take the whole height of the host, as in a tab, and not that of a notebook cell. */
  fill: boolean;
  /** The id of a static summary, which is hidden for as long as the workbench is on show. */
  replaces?: string;
}
