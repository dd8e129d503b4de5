// What a click opens is brought into view and given the focus, however late the kernel answers.
// Python gives the class bqf-opens to each form, preview and result that a button can open.
import { onChange } from "./dom";
import type { Kernel } from "./kernel";

const OPENS = ".bqf-opens";
/** These buttons open their card above the tabs, wherever they are. */
const FOR_WHOLE_FLOW = ".bqf-for-whole-flow";
const MARGIN = 16;

export function followClicks(frame: HTMLElement, kernel: Kernel): void {
  /** The last click, until the user does something else. `scope` holds what it may open. */
  let last: { control: HTMLElement; scope: Element | null; changed: Set<unknown> } | undefined;
  let opener: HTMLElement | undefined;
  /** Where the mouse clicked a form's button, while it has not moved since. */
  let resting: { control: Element | null; x: number; y: number } | undefined;
  const listening = { capture: true, passive: true, signal: kernel.signal };

  function clicked(event: MouseEvent): void {
    const control = (event.target as Element).closest<HTMLElement>("button, .bqf-flow");
    const isInForm = control?.matches(".jupyter-button");
    // A repeated click may land on a button that the first one brought under the pointer.
    const isUnaimed = event.detail > 0 && resting && resting.control !== control;
    if (event.detail > 1 || (isUnaimed && control?.matches(".mod-primary, .mod-danger"))) {
      if (isInForm) event.stopPropagation();
      return;
    }
    const isMouse = (event as PointerEvent).pointerType === "mouse";
    resting = isMouse && isInForm ? { control, x: event.clientX, y: event.clientY } : undefined;
    const near = (isInForm && control?.closest(`${OPENS}:not(.bqf-form), :has(${OPENS})`)) || null;
    const scope = control?.matches(FOR_WHOLE_FLOW) ? frame.querySelector(".bqf-whole-flow") : near;
    last = control ? { control, scope, changed: new Set() } : undefined;
    if (!control || !isInForm) return;
    const around = control.closest<HTMLElement>(OPENS);
    if (around)
      focus(around); // Its buttons are about to go, and the focus would go with them.
    else opener = control;
  }

  function awaited(): typeof last {
    // When a focused control goes, the focus falls to the page, or Jupyter gives it to the cell.
    const focused = frame.ownerDocument.activeElement;
    return frame.contains(focused) || focused?.contains(frame) ? last : undefined;
  }

  const changes = new MutationObserver((records) => {
    const { scope, changed } = awaited() ?? {};
    if (!scope || !changed) return;
    const touched = records.flatMap(({ target }) => (target as Element).closest(OPENS) ?? []);
    if (!touched.some((part) => scope.contains(part))) return;
    // Parts are drawn and hidden in any order, so the last on the page wins, not the latest.
    for (const part of touched) changed.add(part);
    const parts = [...frame.querySelectorAll<HTMLElement>(OPENS)].filter(
      (part) => changed.has(part) && scope.contains(part),
    );
    const opened = parts.filter(isShown).at(-1);
    if (opened) open(opened, opener);
    else if (!isShown(frame.querySelector(":focus"))) {
      focus(isShown(opener) ? opener : frame);
    }
  });

  /** Another flow, tab or error appears at the top, which a click far below may have left. */
  function showTop(selector: string): void {
    const control = awaited()?.control;
    if (!control) return;
    requestAnimationFrame(() => {
      const part = frame.querySelector<HTMLElement>(selector);
      if (!isShown(part)) return;
      const isTab = part.matches(".bqf-tab");
      (part.matches(".bqf-banner") ? frame.querySelector(".bqf-toolbar") : part)?.scrollIntoView({
        block: "nearest",
      });
      if (!isShown(control) || (isTab && control.matches(".jupyter-button"))) focus(part);
    });
  }
  const onFlow = onChange((_opened: unknown) => showTop(".bqf-banner"));
  const onError = onChange((_error: string) => showTop(".bqf-notice"));
  kernel.watch(["tool"], () => showTop(".bqf-tab[aria-selected=true]"));
  kernel.watch(["graph"], (graph) => onFlow(graph?.opened));
  kernel.watch(["work"], (work) => onError(work.error));

  frame.addEventListener("click", clicked, listening);
  frame.addEventListener(
    "pointermove",
    ({ clientX, clientY }) => {
      if (resting && Math.hypot(clientX - resting.x, clientY - resting.y) > 1) resting = undefined;
    },
    listening,
  );
  for (const type of ["wheel", "touchmove", "keydown", "input"]) {
    frame.addEventListener(type, () => (last = undefined), listening);
  }
  changes.observe(frame, { subtree: true, childList: true, attributeFilter: ["style"] });
  kernel.onClose(() => changes.disconnect());
  keepFocusInside(frame, kernel);
}

/** When the focused control is removed, hidden or disabled, the nearest part around it takes over. */
function keepFocusInside(frame: HTMLElement, kernel: Kernel): void {
  /** The focused element, then its ancestors as they were: a removed element has none. */
  let held: HTMLElement[] = [];
  let scheduled = false;
  const isUsable = (part: HTMLElement) => isShown(part) && !part.matches(":disabled");

  function rescue(): void {
    scheduled = false;
    const [control] = held;
    if (!control || isUsable(control)) return;
    const focused = frame.ownerDocument.activeElement;
    const hasFallen = focused === control || focused?.contains(frame);
    const heir = held.find(isUsable);
    held = [];
    if (hasFallen && heir) focus(heir);
  }

  function soon(): void {
    if (scheduled || !held.length) return;
    scheduled = true;
    requestAnimationFrame(rescue);
  }

  const { signal } = kernel;
  frame.addEventListener(
    "focusin",
    (event) => {
      const path = event.composedPath();
      held = path.slice(0, path.indexOf(frame) + 1).filter((part) => part instanceof HTMLElement);
    },
    { signal },
  );
  // A control that is being removed still looks usable during this event.
  const left = () => {
    if (held[0] && isUsable(held[0]) && !held[0].matches(":focus")) held = [];
    soon();
  };
  frame.addEventListener("focusout", () => queueMicrotask(left), { signal });
  const changes = new MutationObserver(soon);
  const attributeFilter = ["disabled", "hidden", "style"];
  changes.observe(frame, { subtree: true, childList: true, attributeFilter });
  kernel.onClose(() => changes.disconnect());
}

function open(part: HTMLElement, opener: HTMLElement | undefined): void {
  const side = part.closest<HTMLElement>(".bqf-side");
  if (side && isShown(opener)) placeBeside(side, opener);
  part.scrollIntoView({ block: "nearest" });
  if (part.querySelector(":focus, .bqf-busy")) return;
  focus(part.querySelector<HTMLElement>(".bqf-form :is(input, textarea)") ?? part);
}

/** Level with its button, or as much higher as it takes to fit, so that the list need not move. */
function placeBeside(side: HTMLElement, opener: HTMLElement): void {
  const page = side.closest(".jp-WindowedPanel-outer")?.getBoundingClientRect();
  const highest = (page?.bottom ?? innerHeight) - MARGIN - side.offsetHeight;
  const top = Math.min(opener.getBoundingClientRect().top, highest);
  const list = side.parentElement?.getBoundingClientRect().top ?? top;
  side.style.setProperty("--bqf-drop", `${Math.max(0, Math.round(top - list))}px`);
}

function isShown<Part extends Element>(part: Part | null | undefined): part is Part {
  return Boolean(part?.getBoundingClientRect().height);
}

function focus(part: HTMLElement): void {
  if (part.tabIndex < 0) part.tabIndex = -1;
  part.focus({ preventScroll: true });
}
