import { readFileSync } from "node:fs";
import { STAMP, stamp } from "./sources.mjs";

if (readFileSync(STAMP, "utf8").replaceAll("\r\n", "\n") !== stamp()) {
  console.error("The bundles do not match their sources. Run `npm run build` in extension/.");
  process.exit(1);
}
