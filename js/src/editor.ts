// The Create tab's text box. It is a widget of its own, since it sits inside an ipywidgets form.
import type { Editor, EditorMessage } from "../generated/messages";
import { h } from "./dom";
import { unsaved } from "./unsaved";

export default unsaved<Editor>(({ model, el }, value) => {
  const numbers = h("pre", { class: "bqf-editor-numbers", "aria-hidden": "true" });
  const mark = h("div", "bqf-editor-mark");
  const input = h("textarea", { wrap: "off", autocapitalize: "off", autocorrect: "off" });
  Object.assign(input, { spellcheck: false, ariaLabel: "The new flow, as JSON" });
  const frame = el.appendChild(h("div", "bqf-editor", mark, numbers, input));
  frame.dataset.lmSuppressShortcuts = "true";

  let lines = 0;

  function draw() {
    const count = input.value.split("\n").length;
    if (count !== lines) {
      lines = count;
      numbers.textContent = Array.from({ length: count }, (_, index) => index + 1).join("\n");
      frame.style.setProperty("--digits", String(Math.max(2, String(count).length)));
    }
    const [line] = model.get("fault");
    mark.hidden = !line;
    input.ariaInvalid = String(Boolean(line));
    frame.style.setProperty("--line", String(line ?? 0));
  }

  function receive() {
    input.readOnly = value.text === null;
    if (!model.get("too_long") && input.value !== value.text) input.value = value.text ?? "";
    draw();
  }

  function goToFault({ type }: EditorMessage) {
    const [line, column] = model.get("fault");
    if (type !== "go_to_fault" || !line || !column) return;
    const rows = input.value.split("\n", line);
    // Python counts characters, and the browser UTF-16 units.
    rows.push([...(rows.pop() ?? "")].slice(0, column - 1).join(""));
    const at = rows.join("\n").length;
    input.setSelectionRange(at, at);
    input.focus();
    const height = parseFloat(getComputedStyle(input).lineHeight);
    input.scrollTop = line * height - input.clientHeight / 2;
  }

  input.addEventListener("input", () => {
    const tooLong = input.value.length > model.get("longest");
    // In this order, or `receive` would put the last short text back.
    if (!tooLong) value.edit(input.value);
    model.set("too_long", tooLong);
    model.save_changes();
    draw();
  });
  input.addEventListener("scroll", () => {
    frame.style.setProperty("--scrolled", `${input.scrollTop}px`);
  });
  input.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.isComposing || event.ctrlKey || event.metaKey) return;
    const before = input.value.slice(0, input.selectionStart);
    const row = before.slice(before.lastIndexOf("\n") + 1);
    const indent = " ".repeat(row.search(/[^ ]|$/)) + (/[[{]\s*$/.test(row) ? "  " : "");
    // Unlike setting the value, this keeps the undo history.
    if (document.execCommand("insertText", false, `\n${indent}`)) event.preventDefault();
  });

  value.watch(receive);
  model.on("change:too_long", receive);
  model.on("change:fault", draw);
  model.on("msg:custom", goToFault);
  receive();
});
