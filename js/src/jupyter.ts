// What Jupyter's widget manager offers beyond anywidget. Other front ends may have none of it.
import type { AnyModel } from "@anywidget/types";

export type Bundle = Record<string, string>;

interface Signal<Value> {
  connect(slot: (sender: unknown, value: Value) => void): void;
  disconnect(slot: (sender: unknown, value: Value) => void): void;
}
interface Outputs {
  length: number;
  get(index: number): { data: Record<string, unknown> };
  set(index: number, output: { output_type: string; data: Bundle; metadata: object }): void;
}
interface Manager {
  kernel?: {
    statusChanged?: Signal<string>;
    connectionStatusChanged?: Signal<string>;
    disposed?: Signal<unknown>;
  } | null;
  context?: { model?: { cells?: Iterable<{ outputs?: Outputs }> } };
}

const NEW_OR_NO_PROCESS = ["starting", "restarting", "autorestarting", "dead"];

/** Jupyter restores traits then, but not lost messages. Returns a function that unsubscribes. */
export function onReconnect(model: Pick<AnyModel, "widget_manager">, handle: () => void) {
  const changed = (model.widget_manager as Manager | undefined)?.kernel?.connectionStatusChanged;
  const onStatus = (_: unknown, status: string) => status === "connected" && handle();
  changed?.connect(onStatus);
  return () => void changed?.disconnect(onStatus);
}

export class Jupyter {
  private readonly manager: Manager;

  constructor(model: Pick<AnyModel, "widget_manager">) {
    this.manager = (model.widget_manager ?? {}) as Manager;
  }

  /** Calls `ended` when the kernel is restarted or shut down. */
  onKernelEnd(ended: () => void, signal: AbortSignal): void {
    const { statusChanged, disposed } = this.manager.kernel ?? {};
    const onStatus = (_: unknown, status: string) => NEW_OR_NO_PROCESS.includes(status) && ended();
    statusChanged?.connect(onStatus);
    disposed?.connect(ended);
    signal.addEventListener("abort", () => {
      statusChanged?.disconnect(onStatus);
      disposed?.disconnect(ended);
    });
  }

  /** Puts `data` in place of each output of the notebook whose HTML holds `name`. */
  replaceOutputs(name: string, data: Bundle): void {
    for (const { outputs } of this.manager.context?.model?.cells ?? []) {
      for (let index = 0; outputs && index < outputs.length; index++) {
        const html = String(outputs.get(index).data["text/html"]);
        if (html.includes(name) && html !== data["text/html"]) {
          outputs.set(index, { output_type: "display_data", data, metadata: {} });
        }
      }
    }
  }
}
