/** Shows the static summary of a saved session, where JupyterLab would say "model not found". */

import type { CodeCellModel } from "@jupyterlab/cells";
import type { NotebookPanel } from "@jupyterlab/notebook";

const WIDGET_VIEW = "application/vnd.jupyter.widget-view+json";

export async function showSummariesOfEndedSessions(panel: NotebookPanel): Promise<void> {
  await panel.context.ready;
  const { model } = panel.context;
  const saved = [...model.cells]
    .filter((cell): cell is CodeCellModel => cell.type === "code")
    .flatMap(({ outputs }) => Array.from({ length: outputs.length }, (_, at) => outputs.get(at)))
    .filter(
      ({ data }) => WIDGET_VIEW in data && `${data["text/html"]}`.includes("onnxdbg-summary"),
    );
  if (!saved.length) return;

  await panel.sessionContext.ready;
  const reply = await panel.sessionContext.session?.kernel?.requestCommInfo({});
  const living = reply?.content.status === "ok" ? reply.content.comms : {};
  const { dirty } = model;
  for (const output of saved) {
    const { [WIDGET_VIEW]: view, ...data } = output.data;
    if (!((view as { model_id: string }).model_id in living)) output.setData({ data });
  }
  model.dirty = dirty;
}
