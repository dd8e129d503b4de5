// The only script that is widget state. It asks the kernel for the rest, so that a saved notebook
// stays small, and so that with no kernel the cell's picture stays and no dead control appears.
import type { AnyModel, RenderProps } from "@anywidget/types";
import type { mount } from "./app";
import type { State } from "./state";

interface App {
  mount: typeof mount;
  /** The kernel's clock minus the browser's, in seconds. */
  skew: number;
}

function fetchApp(model: AnyModel<State>): Promise<App> {
  return new Promise((resolve, reject) => {
    const receive = (message: { type: string; now: number }, [code]: DataView[]) => {
      if (message.type !== "app" || !code) return;
      model.off("msg:custom", receive);
      const skew = message.now - Date.now() / 1000;
      const url = URL.createObjectURL(new Blob([code as BlobPart], { type: "text/javascript" }));
      import(url)
        .then(({ mount }) => resolve({ mount, skew }), reject)
        .finally(() => URL.revokeObjectURL(url));
    };
    model.on("msg:custom", receive);
    model.send({ type: "app" });
  });
}

export default {
  render({ model, el }: RenderProps<State>) {
    const life = new AbortController();
    fetchApp(model).then(({ mount, skew }) => {
      if (!life.signal.aborted) mount(model, el, skew, life.signal);
    });
    return () => life.abort();
  },
};
