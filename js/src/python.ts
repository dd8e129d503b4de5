// Lines of Python, in the places of the forms, where those cannot run.
import type { Call, Calls } from "../generated/messages";
import { copyButton, h, onChange, redraw } from "./dom";
import type { Kernel } from "./kernel";

export function pythonLines(kernel: Kernel): HTMLElement[] {
  const remedies = h("section", { class: "bqf-calls bqf-fixes", "aria-label": "Fix in Python" });
  const pane = h("section", { class: "bqf-calls bqf-no-form", "aria-label": "In Python" });
  const draw = onChange((python: Calls | null) => {
    remedies.hidden = !python?.remedies.length;
    pane.hidden = !python?.title;
    if (!python) return;
    const note = () => h("div", "bqf-muted", python.note);
    redraw(remedies, ...python.remedies.map(call), !python.title && note());
    redraw(pane, h("b", {}, python.title), note(), ...python.calls.map(call));
  });
  kernel.watch(["python"], (python) => draw(python ?? null));
  return [remedies, pane];
}

function call({ about, code }: Call): HTMLElement {
  const copy = copyButton("copy", "Copy this Python", () => code);
  return h("div", "bqf-call", h("div", {}, about), h("pre", "bqf-code", code), copy);
}
