import type { Client } from "../client";

const TIMEOUT_SECONDS = 30;

/** What is read of Graphviz's `json0` format. Its y axis points up. */
export interface Drawing {
  bb: string;
  objects?: { name: string; pos?: string }[];
  edges?: { id: string; pos?: string }[];
}

// One worker serves every workbench on the page, one layout at a time.
let worker: Worker | null = null;
let queue: Promise<unknown> = Promise.resolve();

export async function runGraphviz(client: Client, dot: string): Promise<Drawing> {
  const script = await client.script("layout.js");
  const drawing = queue.then(() => layOut(script, dot));
  queue = drawing.catch(() => {
    worker?.terminate();
    worker = null;
  });
  return drawing;
}

function layOut(script: string, dot: string): Promise<Drawing> {
  worker ??= new Worker(script);
  const running = worker;
  return new Promise((resolve, reject) => {
    const fail = (why: string) => {
      clearTimeout(timer);
      reject(new Error(`The graph could not be laid out: ${why}`));
    };
    const timer = setTimeout(fail, TIMEOUT_SECONDS * 1000, `it took over ${TIMEOUT_SECONDS} s.`);
    running.onerror = (event) => fail(event.message || "Graphviz did not start.");
    running.onmessage = ({ data }: MessageEvent<{ json?: string; error: string }>) => {
      if (data.json === undefined) return fail(data.error);
      clearTimeout(timer);
      resolve(JSON.parse(data.json));
    };
    running.postMessage(dot);
  });
}
