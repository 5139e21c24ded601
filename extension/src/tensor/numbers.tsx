import { useState } from "preact/hooks";
import { Button, Hint, IconButton } from "../controls";
import { useRequest } from "../hooks";
import type { Plane, Source } from "../protocol";
import { type Cell, cellOf } from "./plane";

const MOVES = [
  ["up", "Rows above", -4, 0],
  ["down", "Rows below", 4, 0],
  ["left", "Columns to the left", 0, -3],
  ["right", "Columns to the right", 0, 3],
] as const;

interface Props {
  source: Source;
  plane: Plane;
  interactive: boolean;
  onPick: (cell: Cell) => void;
}

/** The exact elements around the picked one. */
export function Numbers({ source, plane, interactive, onPick }: Props) {
  const [chosen, choose] = useState(0);
  const { result, params, error } = useRequest("cells", { source, plane });
  if (error) return <Hint>{error}</Hint>;
  if (!result || !params) return null;
  const { top, left, sides } = result;
  const [row, column] = cellOf(params.plane);
  const shown = Math.min(chosen, sides.length - 1);
  const { rows } = sides[shown];
  return (
    <>
      <div class="row element">
        <code>[{params.plane.point.join(", ")}]</code>
        {sides.map(({ label, rows }, side) => (
          <Button
            key={side}
            pressed={side === shown}
            title={`Show the numbers of ${label}`}
            onClick={() => choose(side)}
          >
            <small>{label}</small>
            <code>{rows[row - top]?.[column - left] ?? "none"}</code>
          </Button>
        ))}
      </div>
      <div class="numbers">
        <div>
          <table aria-label="Elements">
            <thead>
              <tr>
                <td />
                {rows[0]?.map((_, c) => (
                  <th key={c}>{left + c}</th>
                ))}
              </tr>
            </thead>
            <tbody>
              {rows.map((cells, r) => (
                <tr key={r}>
                  <th>{top + r}</th>
                  {cells.map((text, c) => (
                    <td
                      key={c}
                      title={text ?? "Only the other side has this element"}
                      class={`${top + r === row && left + c === column ? "picked" : ""} ${/^-?(nan|inf)$/.test(text ?? "") ? "warning" : ""}`}
                      onClick={() => interactive && onPick([top + r, left + c])}
                    >
                      {text ?? "none"}
                    </td>
                  ))}
                </tr>
              ))}
            </tbody>
          </table>
        </div>
        {interactive && result.partial && (
          <span>
            {MOVES.filter(([, , down]) => !down || plane.axes[0] !== null).map(
              ([icon, label, down, across]) => (
                <IconButton
                  key={icon}
                  icon={icon}
                  label={label}
                  onClick={() => onPick([row + down, column + across])}
                />
              ),
            )}
          </span>
        )}
      </div>
    </>
  );
}
