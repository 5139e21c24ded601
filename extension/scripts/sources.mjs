/** What the bundles are made from. JupyterLab's builder is not reproducible, so hashes stand in. */

import { createHash } from "node:crypto";
import { readdirSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

export const ROOT = fileURLToPath(new URL("..", import.meta.url));
export const STATIC = join(ROOT, "../onnxdbg/_ui/workbench/static");
export const STAMP = join(ROOT, "built.json");

function files(base, entry) {
  if (!statSync(join(base, entry)).isDirectory()) return [entry];
  return readdirSync(join(base, entry))
    .sort()
    .flatMap((name) => files(base, `${entry}/${name}`));
}

function hash(base, entries) {
  const digest = createHash("sha256");
  for (const file of entries.flatMap((entry) => files(base, entry))) {
    digest.update(`${file}\0${readFileSync(join(base, file), "utf8").replaceAll("\r\n", "\n")}\0`);
  }
  return digest.digest("hex").slice(0, 16);
}

export function sourcesHash() {
  const settings = ["package.json", "package-lock.json", "tsconfig.json"];
  return hash(ROOT, ["src", "scripts", "licences", ...settings]);
}

export function stamp() {
  const bundles = hash(STATIC, ["."]) + hash(ROOT, ["labextension"]);
  return `${JSON.stringify({ sources: sourcesHash(), bundles }, null, 2)}\n`;
}
