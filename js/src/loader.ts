// The only script that stays in widget state. The app and what it shows come from the kernel, so
// that a saved notebook is small, holds no job's data, and shows the picture and no dead control.
import type { AnyModel, RenderProps } from "@anywidget/types";
import type { Events, FirstScreen, Messages, State } from "../generated/messages";
import type { mount } from "./app";

async function start(model: AnyModel<FirstScreen & State>, el: HTMLElement, signal: AbortSignal) {
  const names = (model.get("names") ?? []) as (keyof State)[];
  const state: Partial<State> = Object.fromEntries(names.map((name) => [name, model.get(name)]));
  let received: (code: DataView) => void;
  const receive = (message: Partial<Messages>, buffers: DataView[]) => {
    Object.assign(state, message.changes);
    if ("app" in message && buffers[0]) received?.(buffers[0]);
  };
  model.on("msg:custom", receive);
  const code =
    model.get("app") ??
    (await new Promise((resolve) => {
      received = resolve;
      model.send({ type: "app" satisfies keyof Events });
    }));
  const url = URL.createObjectURL(new Blob([code as BlobPart], { type: "text/javascript" }));
  const app: { mount: typeof mount } = await import(url).finally(() => URL.revokeObjectURL(url));
  model.off("msg:custom", receive);
  if (!signal.aborted) app.mount(model, state, el, signal);
}

export default {
  render({ model, el }: RenderProps<FirstScreen & State>) {
    const life = new AbortController();
    start(model, el, life.signal);
    return () => life.abort();
  },
};
