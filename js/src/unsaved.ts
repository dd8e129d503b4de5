// The value of a widget in widget/unsaved.py. It is kept here, since Jupyter saves what a model holds.
import type { AnyModel, RenderProps } from "@anywidget/types";
import type { ValueMessage } from "../generated/messages";
import { onReconnect } from "./jupyter";

export interface Value {
  /** Null until the kernel has sent it. */
  text: string | null;
  edit(text: string): void;
  /** Calls `draw` once the text is known, and whenever it changes. */
  watch(draw: (text: string) => void): void;
}

export function unsaved<Traits extends object>(
  draw: (props: RenderProps<Traits>, value: Value) => void,
) {
  return () => {
    const watchers = new Set<(text: string) => void>();
    let text: string | null = null;
    let unanswered: string | null = null;
    let kernel: Pick<AnyModel, "send">;

    function take(next: string) {
      text = next;
      for (const watcher of watchers) watcher(next);
    }

    /** Sends the edit that the kernel has not answered, or else asks for the value. */
    function sync() {
      kernel.send({ value: unanswered && text, edit: unanswered } satisfies ValueMessage);
    }

    return {
      initialize({ model }: Pick<RenderProps<Traits>, "model">) {
        kernel = model;
        model.on("msg:custom", (message: Partial<ValueMessage>) => {
          if (message.edit === unanswered) unanswered = null;
          // What the kernel sent before it saw the last edit would undo that edit.
          if (typeof message.value === "string" && !unanswered && message.value !== text) {
            take(message.value);
          }
        });
        sync();
        return onReconnect(model, sync);
      },
      render(props: RenderProps<Traits>) {
        let own: (text: string) => void;
        draw(props, {
          get text() {
            return text;
          },
          edit(next) {
            unanswered = String(Math.random());
            take(next);
            sync();
          },
          watch(watcher) {
            own = watcher;
            watchers.add(watcher);
            if (text !== null) watcher(text);
          },
        });
        return () => void watchers.delete(own);
      },
    };
  };
}
