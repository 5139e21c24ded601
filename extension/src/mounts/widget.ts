/** The mount in a notebook cell, as an anywidget. */

import type { AnyWidget } from "@anywidget/types";
import type { Kernel } from "@jupyterlab/services";
import type { Channel } from "../protocol";
import { watchKernel } from "./kernel";
import { load } from "./load";

const widget: AnyWidget = {
  render({ model, el }) {
    const channel: Channel = {
      send: (request) => model.send(request),
      listen(onMessage, onLost) {
        const endings = ["comm:close", "comm_live_update"];
        model.on("msg:custom", onMessage);
        for (const ending of endings) model.on(ending, onLost);
        // Where there is a kernel to watch, as in JupyterLab, a crash is noticed too.
        const { kernel } = (model.widget_manager ?? {}) as { kernel?: Kernel.IKernelConnection };
        const unwatch = kernel?.statusChanged && watchKernel(kernel, onLost);
        return () => {
          unwatch?.();
          model.off("msg:custom", onMessage as () => void);
          for (const ending of endings) model.off(ending, onLost);
        };
      },
    };
    el.textContent =
      "The debugger is waiting for the kernel. If that has ended, run this cell again.";
    return load(el, channel, { fill: false });
  },
};

export default widget;
