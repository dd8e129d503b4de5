// The picture that the notebook saves, and Markdown for a ticket.
import { button, h, iconButton } from "./dom";
import type { Kernel } from "./kernel";

const DRAWING_MS = 3000;

/**
 * Jupyter applies a kernel's update of an output only in the page that ran the cell. After a
 * reload the view does it, and says so where it cannot.
 */
export function savedPicture(kernel: Kernel): HTMLElement {
  const name = `bqf-fallback-${kernel.get("token")}`;
  const warning = h(
    "div",
    { class: "bqf-warning", role: "alert", hidden: "" },
    "The picture that this notebook saves is out of date. Run this cell again before you save.",
  );
  let timer: number | undefined;
  kernel.receive("picture", (bundle) => {
    kernel.jupyter.replaceOutputs(name, bundle);
    clearTimeout(timer);
    timer = setTimeout(() => {
      const shown = document.querySelector(`.${name} img`)?.getAttribute("src");
      warning.hidden = !shown || Boolean(bundle["text/html"]?.includes(shown));
    }, DRAWING_MS);
  });
  kernel.onClose(() => clearTimeout(timer));
  kernel.send("picture");
  return warning;
}

export function markdownCopy(kernel: Kernel) {
  const box = h("textarea", { "aria-label": "Markdown", readonly: "", rows: "6" });
  const close = button("Close", () => {
    byHand.hidden = true;
    copy.focus();
  });
  const words = h("span", {}, "This page may not use the clipboard. Copy the selected text.");
  const byHand = h("div", { class: "bqf-by-hand", hidden: "" }, words, close, box);
  const copied = h("span", { class: "bqf-copied", role: "status" });

  let answer: ((text: string) => void) | undefined;
  kernel.receive("markdown", (text) => answer?.(text));
  const copy = iconButton("copy", "Copy as Markdown", async () => {
    const text = new Promise<string>((resolve) => {
      answer = resolve;
    });
    kernel.send("markdown");
    try {
      // A browser allows the write only during the click, so it gets the promise.
      const blob = text.then((markdown) => new Blob([markdown], { type: "text/plain" }));
      await navigator.clipboard.write([new ClipboardItem({ "text/plain": blob })]);
      copied.textContent = "Copied";
      setTimeout(() => copied.replaceChildren(), 2500);
    } catch {
      box.value = await text;
      byHand.hidden = false;
      box.select();
    }
  });
  copy.append(copied);
  kernel.watch(["toolbar"], ({ root }) => {
    copy.disabled = !root || kernel.ended;
  });
  return { copy, byHand };
}
