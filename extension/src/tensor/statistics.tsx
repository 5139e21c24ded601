import { Section, Swatch } from "../controls";
import { scientific } from "../format";
import type { TensorSummary } from "../protocol";

const COLOURS = ["#5b8def", "#e69f00"];

export function Statistics({ summary: { sides, range } }: { summary: TensorSummary }) {
  const tallest = Math.max(1, ...sides.flatMap((side) => side.histogram));
  const bins = Math.max(...sides.map((side) => side.histogram.length));
  // A logarithm keeps a single outlier in sight.
  const steps = (histogram: number[]) =>
    `M0 1${histogram.map((n) => `V${1 - Math.log1p(n) / Math.log1p(tallest)}h1`).join("")}V1`;
  const names = [...new Set(sides.flatMap((side) => Object.keys(side.statistics)))];
  return (
    <Section title="Statistics">
      {bins > 0 && (
        <>
          <svg
            class="histogram"
            aria-label="Histogram"
            viewBox={`0 0 ${bins} 1`}
            preserveAspectRatio="none"
          >
            {sides.slice(0, 2).map(({ histogram }, at) => (
              <path
                key={at}
                d={steps(histogram)}
                stroke={COLOURS[at]}
                fill={at ? "none" : `${COLOURS[0]}55`}
              />
            ))}
          </svg>
          <div class="caption ends">
            <span>{scientific(range[0])}</span>
            <span>counts on a log scale</span>
            <span>{scientific(range[1])}</span>
          </div>
        </>
      )}
      <table class="statistics" aria-label="Statistics">
        <thead>
          <tr>
            <td />
            {sides.map(({ label }, at) => (
              <th key={at}>
                {COLOURS[at] ? <Swatch colour={COLOURS[at]}>{label}</Swatch> : label}
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {names.map((name) => (
            <tr key={name} class={/NaN|Inf/.test(name) ? "warning" : ""}>
              <th>{name}</th>
              {sides.map(({ statistics }, at) => (
                <td key={at}>{statistics[name] ?? "0"}</td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
    </Section>
  );
}
