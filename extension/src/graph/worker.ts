/** Graphviz, in a web worker so that a slow or crashed layout cannot freeze the page. */

import { instance } from "@viz-js/viz";

const graphviz = instance();

self.onmessage = async ({ data }: MessageEvent<string>) => {
  try {
    self.postMessage({ json: (await graphviz).renderString(data, { format: "json0" }) });
  } catch (error) {
    self.postMessage({ error: String(error) });
  }
};
