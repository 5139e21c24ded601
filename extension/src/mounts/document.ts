/** The kernel of one model file in JupyterLab, which all views of that file share. */

import type { DocumentRegistry } from "@jupyterlab/docregistry";
import type { Kernel, ServiceManager, Session } from "@jupyterlab/services";
import type { Channel, Message } from "../channel";
import { watchKernel } from "./kernel";

export const NAME = "onnxdbg";

const channels = new WeakMap<DocumentRegistry.Context, Promise<Channel>>();

/** The kernel ends with the context, which JupyterLab disposes of when its last view closes. */
export function channelOf(
  context: DocumentRegistry.Context,
  services: ServiceManager.IManager,
): Promise<Channel> {
  const channel = channels.get(context) ?? connect(context, services);
  channels.set(context, channel);
  return channel;
}

async function connect(
  context: DocumentRegistry.Context,
  services: ServiceManager.IManager,
): Promise<Channel> {
  await services.ready;
  const name = services.kernelspecs.specs?.default ?? "python3";
  // The server keeps one session for a path, so a reloaded page finds its kernel again.
  const session = await services.sessions.startNew(
    { ...sessionFor(context.path), type: NAME, kernel: { name } },
    { kernelConnectionOptions: { handleComms: true } },
  );
  // It fails only if the kernel is gone already.
  const end = () => void session.shutdown().catch(() => {});
  context.disposed.connect(end);
  if (context.isDisposed) end();

  const kernel = session.kernel;
  if (!kernel) throw new Error("The kernel did not start.");
  const code = "from onnxdbg._ui.workbench.tab import serve_tabs; serve_tabs()";
  const { content } = await kernel.requestExecute({ code, silent: true }).done;
  if (content.status === "error") {
    throw new Error(`${content.evalue}. Install onnxdbg for the kernel "${kernel.name}".`);
  }
  const channel = channelTo(kernel, context.localPath);
  context.pathChanged.connect(() => {
    channel.send({ id: "", method: "moved", params: { name: context.localPath } });
    void rename(session, context.path);
  });
  return channel;
}

/** Not the document's own path, or JupyterLab would connect too and take the comms for itself. */
function sessionFor(path: string): { path: string; name: string } {
  return { path: `${path}.${NAME}`, name: path.slice(path.lastIndexOf("/") + 1) };
}

async function rename(session: Session.ISessionConnection, to: string): Promise<void> {
  const { path, name } = sessionFor(to);
  await session.setPath(path);
  await session.setName(name);
}

function channelTo(kernel: Kernel.IKernelConnection, path: string): Channel {
  const views = new Map<(message: Message, buffers: DataView[]) => void, () => void>();
  const comm = kernel.createComm(NAME);
  comm.onMsg = ({ content, buffers = [] }) => {
    for (const view of views.keys())
      view(content.data as unknown as Message, buffers as DataView[]);
  };
  comm.onClose = () => {
    for (const onLost of views.values()) onLost();
  };
  comm.open({ path });
  return {
    send: (request) => void comm.send(request as never),
    listen(onMessage, onLost) {
      views.set(onMessage, onLost);
      const unwatch = watchKernel(kernel, onLost);
      return () => {
        unwatch();
        views.delete(onMessage);
      };
    },
  };
}
