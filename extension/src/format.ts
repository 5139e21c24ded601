export function scientific(value: number): string {
  if (value === Number.MAX_VALUE) return "∞";
  if (!Number.isFinite(value)) return String(value).replace("inity", "");
  const size = Math.abs(value);
  if (size !== 0 && (size < 1e-2 || size >= 1e4)) return value.toExponential(1).replace("+", "");
  return String(Number(value.toPrecision(3)));
}

function scaled(value: number, units: string[]): string {
  // Rounded first, so that 999,999 bytes are 1 MB and not 1000 kB.
  const rounded = Number(value.toPrecision(3));
  const power = clamp(Math.floor(Math.log10(rounded || 1) / 3), 0, units.length - 1);
  return `${Number((rounded / 1000 ** power).toPrecision(3))}${units[power]}`;
}

export function seconds(value: number): string {
  return scaled(Math.round(value * 1e6), [" µs", " ms", " s"]);
}

export function bytes(value: number): string {
  return scaled(value, [" B", " kB", " MB", " GB"]);
}

export function amount(value: number): string {
  return scaled(value, ["", "k", "M", "G", "T"]);
}

export function count(value: number): string {
  return value.toLocaleString("en");
}

export function clamp(value: number, low: number, high: number): number {
  return Math.max(low, Math.min(high, value));
}

/** A node's address without iterations. It also stands in for a name that is empty. */
export function addressOf(graph: string, index: number): string {
  return graph ? `${graph}/#${index}` : `#${index}`;
}
