/** The mount in a JupyterLab tab: opens an `.onnx` file with a kernel of its own. */

import { ILayoutRestorer, type JupyterFrontEndPlugin } from "@jupyterlab/application";
import { WidgetTracker } from "@jupyterlab/apputils";
import {
  ABCWidgetFactory,
  Base64ModelFactory,
  type DocumentRegistry,
  DocumentWidget,
} from "@jupyterlab/docregistry";
import type { NotebookPanel } from "@jupyterlab/notebook";
import type { ServiceManager } from "@jupyterlab/services";
import { bugIcon } from "@jupyterlab/ui-components";
import { Widget } from "@lumino/widgets";
import type { Channel } from "../channel";
import { reason } from "../client";
import { channelOf, NAME } from "./document";
import { load } from "./load";
import { dropEndedWidgets, followSummaries, removeEndedBars } from "./saved";

const LABEL = "ONNX debugger";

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
  private unload = () => {};

  constructor(channel: Promise<Channel>) {
    super();
    this.say("Starting a kernel…");
    channel.then(
      (open) => {
        if (!this.isDisposed) this.unload = load(this.node, open, { fill: true });
      },
      (error) => this.say(`The debugger could not start. ${reason(error)}`),
    );
  }

  override dispose(): void {
    if (!this.isDisposed) this.unload();
    super.dispose();
  }

  private say(textContent: string): void {
    const line = Object.assign(document.createElement("p"), { textContent });
    line.style.padding = "1em";
    this.node.replaceChildren(line);
  }
}

class TabFactory extends ABCWidgetFactory<DocumentWidget<Tab>> {
  constructor(private readonly services: ServiceManager.IManager) {
    super({ name: LABEL, modelName: NAME, fileTypes: [NAME], defaultFor: [NAME], readOnly: true });
  }

  protected createNewWidget(context: DocumentRegistry.Context): DocumentWidget<Tab> {
    // JupyterLab would copy the whole model to .ipynb_checkpoints, or save nothing over it.
    context.createCheckpoint = async () => ({ id: NAME, last_modified: new Date().toISOString() });
    context.listCheckpoints = async () => [];
    context.save = async () => {};
    const tab = new DocumentWidget({
      content: new Tab(channelOf(context, this.services)),
      context,
    });
    tab.title.icon = bugIcon;
    tab.toolbar.hide();
    return tab;
  }
}

const plugin: JupyterFrontEndPlugin<void> = {
  id: "onnxdbg:tab",
  description: "Opens ONNX models in the debugger.",
  autoStart: true,
  optional: [ILayoutRestorer],
  activate({ docRegistry, serviceManager }, restorer: ILayoutRestorer | null) {
    docRegistry.addFileType({
      name: NAME,
      displayName: "ONNX model",
      extensions: [".onnx", ".onnxtxt"],
      icon: bugIcon,
    });
    docRegistry.addModelFactory(new UnreadModelFactory());
    const factory = new TabFactory(serviceManager);
    docRegistry.addWidgetFactory(factory);
    docRegistry.addWidgetExtension("Notebook", {
      createNew(panel) {
        followSummaries(panel as NotebookPanel);
        removeEndedBars(panel as NotebookPanel);
        void dropEndedWidgets(panel as NotebookPanel);
      },
    });

    // A reloaded page opens every tab again, so that no kernel is left without one.
    const tracker = new WidgetTracker<DocumentWidget<Tab>>({ namespace: NAME });
    factory.widgetCreated.connect((_, tab) => {
      tab.context.pathChanged.connect(() => void tracker.save(tab));
      void tracker.add(tab);
    });
    void restorer?.restore(tracker, {
      command: "docmanager:open",
      args: ({ context }) => ({ path: context.path, factory: LABEL }),
      name: ({ context }) => context.path,
    });
  },
};

export default plugin;
