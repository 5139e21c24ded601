/** Keeps onnxdbg's outputs true in a notebook, also in one that was saved and opened again. */

import type { CodeCellModel } from "@jupyterlab/cells";
import type { NotebookPanel } from "@jupyterlab/notebook";
import type { KernelMessage } from "@jupyterlab/services";

const WIDGET_VIEW = "application/vnd.jupyter.widget-view+json";

function codeCellsOf({ context }: NotebookPanel): CodeCellModel[] {
  return [...context.model.cells].filter((cell): cell is CodeCellModel => cell.type === "code");
}

function outputsOf(panel: NotebookPanel) {
  return codeCellsOf(panel).flatMap(({ outputs }) =>
    Array.from({ length: outputs.length }, (_, at) => outputs.get(at)),
  );
}

/**
 * Removes the output of a progress bar that has ended. It must be its cell's last, since JupyterLab
 * goes on writing a later stream to its old position.
 */
export function removeEndedBars(panel: NotebookPanel): void {
  panel.sessionContext.iopubMessage.connect((_, message) => {
    if (message.header.msg_type !== "update_display_data") return;
    const { metadata } = (message as KernelMessage.IUpdateDisplayDataMsg).content;
    for (const { outputs, sharedModel } of metadata.onnxdbg_remove ? codeCellsOf(panel) : []) {
      const last = outputs.length - 1;
      // `outputs.remove` would leave any but the first output in the saved file.
      if (outputs.get(last)?.metadata.onnxdbg_remove) sharedModel.updateOutputs(last, last + 1, []);
    }
  });
}

/** JupyterLab updates an output only on the page that ran its cell, and not after a reload. */
export function followSummaries(panel: NotebookPanel): void {
  panel.sessionContext.iopubMessage.connect((_, message) => {
    if (message.header.msg_type !== "update_display_data") return;
    const { data, metadata } = (message as KernelMessage.IUpdateDisplayDataMsg).content;
    for (const output of metadata.onnxdbg ? outputsOf(panel) : []) {
      const outdated = output.data["text/html"] !== data["text/html"];
      if (output.metadata.onnxdbg === metadata.onnxdbg && outdated)
        output.setData({ data, metadata });
    }
  });
}

/** Drops the widget of a session that has ended, where JupyterLab would say "model not found". */
export async function dropEndedWidgets(panel: NotebookPanel): Promise<void> {
  await panel.context.ready;
  const { model } = panel.context;
  const saved = outputsOf(panel).filter(
    ({ data }) => WIDGET_VIEW in data && `${data["text/html"]}`.includes('class="onnxdbg-'),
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
