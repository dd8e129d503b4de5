// The only script that stays in widget state. The app comes from the kernel, so that a saved
// notebook stays small, and so that with no kernel the picture stays and no dead control appears.
import type { AnyModel, RenderProps } from "@anywidget/types";
import type { Commands, Messages, State } from "../generated/messages";
import type { mount } from "./app";

function ask(model: AnyModel<State>): Promise<DataView> {
  return new Promise((resolve) => {
    const receive = (message: Partial<Messages>, [code]: DataView[]) => {
      if (!("app" in message) || !code) return;
      model.off("msg:custom", receive);
      resolve(code);
    };
    model.on("msg:custom", receive);
    model.send({ type: "app" satisfies keyof Commands });
  });
}

async function load(model: AnyModel<State>): Promise<{ mount: typeof mount }> {
  const code = model.get("app") ?? (await ask(model));
  const url = URL.createObjectURL(new Blob([code as BlobPart], { type: "text/javascript" }));
  return import(url).finally(() => URL.revokeObjectURL(url));
}

export default {
  render({ model, el }: RenderProps<State>) {
    const life = new AbortController();
    load(model).then(({ mount }) => {
      if (!life.signal.aborted) mount(model, el, life.signal);
    });
    return () => life.abort();
  },
};
