/** The mount in a notebook cell, as an anywidget. */

import type { AnyModel, AnyWidget } from "@anywidget/types";
import type { Kernel } from "@jupyterlab/services";
import type { Channel } from "../channel";
import { watchKernel } from "./kernel";
import { load } from "./load";

const MS_BETWEEN_POLLS = 150;

function channelTo(model: AnyModel): Channel {
  // Where there is a kernel to watch, as in JupyterLab, a crash is noticed too.
  const { kernel } = (model.widget_manager ?? {}) as { kernel?: Kernel.IKernelConnection };
  return {
    send: (request) => model.send(request),
    interrupt: kernel?.interrupt && (() => void kernel.interrupt()),
    listen(onMessage, onLost) {
      const endings = ["comm:close", "comm_live_update"];
      model.on("msg:custom", onMessage);
      for (const ending of endings) model.on(ending, onLost);
      const unwatch = kernel?.statusChanged && watchKernel(kernel, onLost);
      return () => {
        unwatch?.();
        model.off("msg:custom", onMessage as () => void);
        for (const ending of endings) model.off(ending, onLost);
      };
    },
  };
}

/** For a host whose kernel can send only while it handles a message: asks until all is answered. */
function polling(channel: Channel, poll: () => void): Channel {
  const unanswered = new Set<string>();
  return {
    ...channel,
    send(request) {
      unanswered.add(request.id);
      channel.send(request);
    },
    listen(onMessage, onLost) {
      const timer = setInterval(() => unanswered.size && poll(), MS_BETWEEN_POLLS);
      const stop = channel.listen(
        (message, buffers) => {
          if ("id" in message) unanswered.delete(message.id);
          onMessage(message, buffers);
        },
        () => {
          unanswered.clear();
          onLost();
        },
      );
      return () => {
        clearInterval(timer);
        stop();
      };
    },
  };
}

const widget: AnyWidget = {
  render({ model, el }) {
    const direct = channelTo(model);
    const channel = model.get("polled") ? polling(direct, () => model.send({})) : direct;
    el.textContent =
      "The debugger is waiting for the kernel. If that has ended, run this cell again.";
    return load(el, channel, { fill: false, replaces: model.get("summary_id") });
  },
};

export default widget;
