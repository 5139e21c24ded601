import type { Channel, Method, Params, Result } from "./channel";
import type { Reply as RawReply, State } from "./protocol";

export interface Reply<M extends Method> {
  result: Result<M>;
  buffers: DataView[];
}

type Settle = (message: RawReply, buffers: DataView[]) => void;

export const LOST = "The kernel was restarted or has ended. Run the cell again, or reopen the tab.";

/** Pairs requests with their replies. */
export class Client {
  onState: (state: State) => void = () => {};
  onLost: () => void = () => {};
  /** Called with the number of requests that have no reply yet, whenever that changes. */
  onWaiting: (requests: number) => void = () => {};
  readonly close: () => void;
  // Every view of a widget hears every reply, so ids must differ between views.
  private readonly prefix = Math.random().toString(36).slice(2);
  private readonly waiting = new Map<string, Settle>();
  private sent = 0;
  private lost = false;

  constructor(readonly channel: Channel) {
    this.close = channel.listen(
      (message, buffers) => {
        if ("state" in message) this.onState(message.state);
        else this.waiting.get(message.id)?.(message, buffers);
      },
      () => {
        this.lost = true;
        this.onLost();
        for (const [id, settle] of this.waiting) settle({ id, error: LOST }, []);
      },
    );
  }

  exchange<M extends Method>(method: M, params: Params<M>): Promise<Reply<M>> {
    if (this.lost) return Promise.reject(new Error(LOST));
    const id = `${this.prefix}-${this.sent++}`;
    return new Promise((resolve, reject) => {
      this.waiting.set(id, ({ result, error }, buffers) => {
        this.waiting.delete(id);
        this.onWaiting(this.waiting.size);
        if (error === undefined) resolve({ result: result as Result<M>, buffers });
        else reject(new Error(error));
      });
      this.onWaiting(this.waiting.size);
      this.channel.send({ id, method, params });
    });
  }

  async request<M extends Method>(method: M, params: Params<M>): Promise<Result<M>> {
    return (await this.exchange(method, params)).result;
  }

  /** The address of a script that the kernel sends, once for each page and version. */
  script(name: string): Promise<string> {
    const page = globalThis as { onnxdbgScripts?: Map<string, string> };
    page.onnxdbgScripts ??= new Map();
    const scripts = page.onnxdbgScripts;
    const key = `${name}@${SOURCES_HASH}`;
    const known = scripts.get(key);
    if (known) return Promise.resolve(known);
    return this.exchange("asset", { name }).then(({ buffers }) => {
      const blob = new Blob(buffers as BlobPart[], { type: "text/javascript" });
      if (!scripts.has(key)) scripts.set(key, URL.createObjectURL(blob));
      return scripts.get(key) as string;
    });
  }
}

export function reason(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
