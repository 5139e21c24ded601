/** Builds the bundles, which are committed so that installing onnxdbg needs no Node. */

import { execFileSync } from "node:child_process";
import { existsSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { graphvizVersion } from "@viz-js/viz";
import { build } from "esbuild";
import { ROOT, STAMP, STATIC, sourcesHash, stamp } from "./sources.mjs";

process.chdir(ROOT);
const packages = new Set();
const common = { bundle: true, minify: true, target: ["chrome123", "firefox121", "safari17.5"] };

/** Makes a style sheet, with its imports, a string that the bundle adds to the page. */
const styleSheets = {
  name: "style-sheets",
  setup(bundler) {
    bundler.onLoad({ filter: /\.css$/ }, async ({ path }) => {
      const { outputFiles } = await build({ ...common, entryPoints: [path], write: false });
      return { contents: outputFiles[0].text, loader: "text" };
    });
  },
};

async function bundle(entry, outfile, options) {
  const { metafile } = await build({
    ...common,
    entryPoints: [entry],
    outfile,
    charset: "utf8",
    metafile: true,
    define: {
      SOURCES_HASH: JSON.stringify(sourcesHash()),
      "import.meta.url": "self.location.href",
    },
    plugins: [styleSheets],
    ...options,
  });
  for (const input of Object.keys(metafile.inputs)) {
    const name = input.match(/node_modules\/((?:@[^/]+\/)?[^/]+)/)?.[1];
    if (name) packages.add(name);
  }
}

function notices() {
  const section = (title, file) =>
    `${title}\n${"=".repeat(title.length)}\n\n${readFileSync(file, "utf8").trim()}\n`;
  const own = [...packages].sort().flatMap((name) => {
    const file = join("node_modules", name, "LICENSE");
    if (existsSync(file)) return section(name, file);
    if (existsSync(join("licences", `${name.split("/").at(-1)}.txt`))) return [];
    throw new Error(`${name} is bundled without a licence. Add one to licences/.`);
  });
  const kept = readdirSync("licences").map((file) =>
    section(file.replace(".txt", ""), join("licences", file)).replace(
      "Graphviz {version}",
      `Graphviz ${graphvizVersion}`,
    ),
  );
  return ["The bundles in this folder include the following software.\n", ...own, ...kept].join(
    "\n\n",
  );
}

rmSync(STATIC, { recursive: true, force: true });
await bundle("src/main.tsx", join(STATIC, "workbench.js"), { format: "esm" });
await bundle("src/graph/worker.ts", join(STATIC, "layout.js"), { format: "iife" });
await bundle("src/mounts/widget.ts", join(STATIC, "widget.js"), { format: "esm" });
await bundle("src/mounts/page.ts", join(STATIC, "page.js"), { format: "iife" });
writeFileSync(join(STATIC, "NOTICES.txt"), notices());

// Not minified, since JupyterLab's bundler must see the comment in load.ts.
await bundle("src/mounts/lab.ts", "lib/lab.js", {
  format: "esm",
  packages: "external",
  minify: false,
});
execFileSync(
  process.execPath,
  [
    "node_modules/@jupyter/builder/lib/build-labextension.js",
    "--core-package-file",
    "node_modules/@jupyterlab/core-meta/core.package.json",
    ".",
  ],
  { stdio: ["ignore", "ignore", "inherit"] },
);
writeFileSync(STAMP, stamp());
