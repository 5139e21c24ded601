/** The mount in a saved report, which answers requests from replies packed into the file. */

import type { Channel, Message } from "../channel";
import type { Source, View } from "../protocol";
import { load } from "./load";

type Packed = { method: string; params: object; result: unknown; buffers: string[] }[];

/** Only one plane of a tensor is saved, so it is the answer whichever is asked for. */
function keyOf(method: string, params: object): string {
  const { plane: _plane, region: _region, ...rest } = params as Record<string, unknown>;
  const sorted = (_: string, value: unknown) =>
    value?.constructor === Object
      ? Object.entries(value).sort(([a], [b]) => a.localeCompare(b))
      : value;
  return method + JSON.stringify(rest, sorted);
}

/** What answers for an execution that is not saved, and for a view that a value lacks. */
function nextBest(params: { source?: Source }): object[] {
  const { source } = params;
  if (!source) return [{ ...params, frame: null }];
  const views: View[] = source.view === "end to end" ? ["accumulated", "identical"] : ["identical"];
  return views.map((view) => ({ ...params, source: { ...source, view } }));
}

function bytesOf(base64: string): Uint8Array<ArrayBuffer> {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return bytes;
}

async function show(host: HTMLElement, packed: string): Promise<void> {
  const stream = new Blob([bytesOf(packed)]).stream().pipeThrough(new DecompressionStream("gzip"));
  const saved: Packed = await new Response(stream).json();
  const replies = new Map(saved.map((reply) => [keyOf(reply.method, reply.params), reply]));
  let deliver = (_message: Message, _buffers: DataView[]) => {};
  const channel: Channel = {
    send({ id, method, params }) {
      const reply = [params, ...nextBest(params)]
        .map((asked) => replies.get(keyOf(method, asked)))
        .find(Boolean);
      if (!reply) return deliver({ id, error: "The saved report does not hold this." }, []);
      const buffers = reply.buffers.map((buffer) => new DataView(bytesOf(buffer).buffer));
      deliver({ id, result: reply.result }, buffers);
    },
    listen(onMessage) {
      deliver = onMessage;
      return () => {};
    },
  };
  load(host, channel, { fill: true });
}

void show(
  document.getElementById("report") as HTMLElement,
  document.getElementById("replies")?.textContent ?? "",
);
