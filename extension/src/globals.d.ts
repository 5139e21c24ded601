/** Set by scripts/build.mjs. */
declare const SOURCES_HASH: string;

declare module "*.css" {
  const text: string;
  export default text;
}
