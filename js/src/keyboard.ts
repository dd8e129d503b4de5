// Keys that work anywhere in the frame, in our own panels and in the ipywidgets forms.

const CONTROLS = "button, input, select, textarea, summary, a[href], [tabindex]";
/** The grid draws these forms above the tabs, but in the document they follow all our panels. */
const ABOVE_TABS = ".bqf-remedies, .bqf-whole-flow";

export function followKeys(frame: HTMLElement, signal: AbortSignal): void {
  frame.addEventListener("focusin", keepKeys, { signal });
  frame.addEventListener(
    "keydown",
    (event) => {
      const target = event.target as HTMLElement;
      if (event.defaultPrevented) return;
      if (event.key === "Tab") tabInDrawnOrder(frame, target, event);
      if (event.key === "Escape" && !target.matches("input, select, textarea")) {
        target.closest(".bqf-opens")?.querySelector<HTMLElement>(".bqf-dismiss")?.click();
      }
    },
    { signal },
  );
}

/** Jupyter matches shortcuts, such as "d d" for deleting a cell, on the focused element first. */
function keepKeys({ target }: Event): void {
  if (target instanceof HTMLElement) target.dataset.lmSuppressShortcuts = "true";
}

function tabInDrawnOrder(frame: HTMLElement, from: HTMLElement, event: KeyboardEvent): void {
  const stops = [...frame.querySelectorAll<HTMLElement>(CONTROLS)].filter(
    (one) =>
      one === from || (one.tabIndex >= 0 && !one.matches(":disabled") && one.checkVisibility()),
  );
  const tabs = frame.querySelector(".bqf-tab-row");
  if (!tabs || !stops.includes(from)) return;
  const band = (one: HTMLElement) => {
    if (one.closest(ABOVE_TABS)) return 1;
    return tabs.compareDocumentPosition(one) === Node.DOCUMENT_POSITION_PRECEDING ? 0 : 2;
  };
  const drawn = [...stops].sort((a, b) => band(a) - band(b));
  const after = (order: HTMLElement[]) => order[order.indexOf(from) + (event.shiftKey ? -1 : 1)];
  const next = after(drawn);
  if (next === after(stops)) return;
  // With no tab stop left, the browser goes on from the document's last, and so leaves the frame.
  if (next) event.preventDefault();
  (next ?? stops.at(-1))?.focus({ preventScroll: !next });
}
