/** Runs tests/*.test.ts. Node 20 cannot read TypeScript, so esbuild compiles them first. */

import { execFileSync, spawnSync } from "node:child_process";
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { build } from "esbuild";
import { ROOT } from "./sources.mjs";

process.chdir(ROOT);
const { metafile } = await build({
  entryPoints: readdirSync("tests")
    .filter((file) => file.endsWith(".test.ts"))
    .map((file) => join("tests", file)),
  outdir: "lib/tests",
  outExtension: { ".js": ".mjs" },
  bundle: true,
  packages: "external",
  platform: "node",
  format: "esm",
  sourcemap: "inline",
  metafile: true,
  define: {
    OUTLINES: execFileSync("python", ["extension/tests/outlines.py"], {
      cwd: "..",
      encoding: "utf8",
    }),
  },
});
const { status } = spawnSync(
  process.execPath,
  ["--enable-source-maps", "--test", "--test-reporter=spec", ...Object.keys(metafile.outputs)],
  { stdio: "inherit" },
);
process.exit(status ?? 1);
