/** The mount in a JupyterLab tab: opens an `.onnx` file with a kernel of its own. */

import type { JupyterFrontEndPlugin } from "@jupyterlab/application";
import {
  ABCWidgetFactory,
  Base64ModelFactory,
  type DocumentRegistry,
  DocumentWidget,
} from "@jupyterlab/docregistry";
import type { NotebookPanel } from "@jupyterlab/notebook";
import type { Kernel, ServiceManager, Session } from "@jupyterlab/services";
import { bugIcon } from "@jupyterlab/ui-components";
import { Widget } from "@lumino/widgets";
import { reason } from "../client";
import type { Channel, Message } from "../protocol";
import { watchKernel } from "./kernel";
import { load } from "./load";
import { showSummariesOfEndedSessions } from "./saved";

const NAME = "onnxdbg";

/** A document without content: the kernel reads the file, and the browser never downloads it. */
class UnreadModelFactory extends Base64ModelFactory {
  override get name(): string {
    return NAME;
  }

  override get fileFormat(): null {
    return null;
  }
}

class Tab extends Widget {
  private readonly session: Promise<Session.ISessionConnection>;
  private unload = () => {};

  constructor(
    private readonly services: ServiceManager.IManager,
    private readonly path: string,
  ) {
    super();
    this.say("Starting a kernel…");
    this.session = this.connect();
    this.session.then((session) => this.attach(session)).catch((error) => this.fail(error));
  }

  override dispose(): void {
    if (this.isDisposed) return;
    this.unload();
    // It fails only if the kernel never started or is gone already.
    this.session.then((session) => session.shutdown()).catch(() => {});
    super.dispose();
  }

  /** The server keeps one session for a path, so a reloaded page finds its kernel again. */
  private async connect(): Promise<Session.ISessionConnection> {
    await this.services.ready;
    const name = this.services.kernelspecs.specs?.default ?? "python3";
    // Not the document's own path, or JupyterLab would connect too and take the comms for itself.
    const path = `${this.path}.${NAME}`;
    return this.services.sessions.startNew(
      { path, name: this.fileName, type: NAME, kernel: { name } },
      { kernelConnectionOptions: { handleComms: true } },
    );
  }

  private get fileName(): string {
    return this.path.slice(this.path.lastIndexOf("/") + 1);
  }

  private async attach(session: Session.ISessionConnection): Promise<void> {
    const kernel = session.kernel;
    if (!kernel) throw new Error("The kernel did not start.");
    const code = "from onnxdbg._ui.workbench.tab import serve_tabs; serve_tabs()";
    const { content } = await kernel.requestExecute({ code, silent: true }).done;
    if (content.status === "error") {
      throw new Error(`${content.evalue}. Install onnxdbg for the kernel "${kernel.name}".`);
    }
    if (this.isDisposed) return;
    // The kernel starts in the model's folder, so the file's name is enough.
    this.unload = load(this.node, channelTo(kernel, this.fileName), { fill: true });
  }

  private fail(error: unknown): void {
    this.say(`The debugger could not start. ${reason(error)}`);
  }

  private say(textContent: string): void {
    const line = Object.assign(document.createElement("p"), { textContent });
    line.style.padding = "1em";
    this.node.replaceChildren(line);
  }
}

function channelTo(kernel: Kernel.IKernelConnection, file: string): Channel {
  const comm = kernel.createComm(NAME);
  comm.open({ file });
  return {
    send: (request) => void comm.send(request as never),
    listen(onMessage, onLost) {
      comm.onMsg = ({ content, buffers = [] }) =>
        onMessage(content.data as Message, buffers as DataView[]);
      comm.onClose = onLost;
      return watchKernel(kernel, onLost);
    },
  };
}

class TabFactory extends ABCWidgetFactory<DocumentWidget<Tab>> {
  constructor(private readonly services: ServiceManager.IManager) {
    const label = "ONNX debugger";
    super({ name: label, modelName: NAME, fileTypes: [NAME], defaultFor: [NAME], readOnly: true });
  }

  protected createNewWidget(context: DocumentRegistry.Context): DocumentWidget<Tab> {
    // JupyterLab would copy the whole model to .ipynb_checkpoints, or save nothing over it.
    context.createCheckpoint = async () => ({ id: NAME, last_modified: new Date().toISOString() });
    context.listCheckpoints = async () => [];
    context.save = async () => {};
    const tab = new DocumentWidget({ content: new Tab(this.services, context.path), context });
    tab.title.icon = bugIcon;
    tab.toolbar.hide();
    return tab;
  }
}

const plugin: JupyterFrontEndPlugin<void> = {
  id: "onnxdbg:tab",
  description: "Opens ONNX models in the debugger.",
  autoStart: true,
  activate({ docRegistry, serviceManager }) {
    docRegistry.addFileType({
      name: NAME,
      displayName: "ONNX model",
      extensions: [".onnx", ".onnxtxt"],
      icon: bugIcon,
    });
    docRegistry.addModelFactory(new UnreadModelFactory());
    docRegistry.addWidgetFactory(new TabFactory(serviceManager));
    docRegistry.addWidgetExtension("Notebook", {
      createNew: (panel) => void showSummariesOfEndedSessions(panel as NotebookPanel),
    });
  },
};

export default plugin;
