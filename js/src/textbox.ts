// It takes the classes of ipywidgets' Text and Textarea, to look the same.
import type { TextBox } from "../generated/messages";
import { h } from "./dom";
import { unsaved } from "./unsaved";

export default unsaved<TextBox>(({ model, el }, value) => {
  const rows = model.get("rows");
  const input = rows ? h("textarea", { rows: String(rows) }) : h("input", { type: "text" });
  input.className = "widget-input";
  input.id = `bqf-box-${Math.random()}`;
  input.placeholder = model.get("placeholder");
  input.addEventListener("input", () => value.edit(input.value));
  const label = h("label", { class: "widget-label", for: input.id }, model.get("description"));
  const kind = rows ? "widget-textarea" : "widget-text";
  el.classList.add("jupyter-widgets", "widget-inline-hbox", "bqf-box", kind);
  value.watch((text) => {
    if (input.value !== text) input.value = text;
    // Not before its text has come, which would replace what was typed meanwhile.
    if (!input.parentNode) el.append(...(label.textContent ? [label] : []), input);
  });
});
