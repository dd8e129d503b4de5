// The pieces of the timeline's chart. Places and widths are fractions of the time axis.
import type { Row, Style, Timeline } from "../generated/messages";
import { DRAG_PIXELS, h, uniqueId } from "./dom";

type Scale = Pick<Timeline, "ticks" | "squeezed">;

function placed(element: HTMLElement, left: number, width?: number): HTMLElement {
  element.style.left = `${left * 100}%`;
  if (width !== undefined) element.style.width = `${width * 100}%`;
  return element;
}

function bar(kind: string, style: Style | undefined, thickness: number, label = ""): HTMLElement {
  const element = h("span", `bqt-bar bqf-${style?.tone}`, h("span", "bqt-number", label));
  element.dataset.kind = kind;
  element.classList.toggle("bqt-broken", style?.broken);
  element.style.height = `${thickness}px`;
  return element;
}

export function drawRow(row: Row, styles: Timeline["styles"]): HTMLElement {
  const symbol = h("span", `bqt-symbol bqf-${row.tone}`, row.symbol);
  symbol.style.marginLeft = `${row.depth * 12}px`;
  const name = h("div", "bqt-name", h("span", "bqt-critical", row.critical && "◆"), symbol);
  const aside = h("span", "bqt-aside", h("span", "bqt-id", row.aside));
  name.append(h("span", "bqt-title", row.title), aside);
  name.title = row.is_group ? `${row.description}. Click to show its jobs.` : row.description;
  const bars = row.bars.map(({ kind, left, width, thickness, label, tip }) =>
    Object.assign(placed(bar(kind, styles[kind], thickness, label), left, width), { title: tip }),
  );
  const id = uniqueId();
  const classes = `bqt-row${row.is_group ? " bqt-group" : ""}${row.critical ? " bqt-on-path" : ""}`;
  return h(
    "div",
    { id, class: classes, role: "option", "aria-label": row.description, "data-id": row.id },
    name,
    h("div", "bqt-track", ...bars, row.note && h("span", "bqt-aside bqt-note", row.note)),
    h("div", "bqt-ran", row.ran),
  );
}

export function drawScale({ ticks, squeezed }: Scale, labelled: boolean): HTMLElement[] {
  const marks = ticks.map(({ place, label }) =>
    placed(h("span", "bqt-tick", labelled && label), place),
  );
  if (!squeezed) return marks;
  const idle = h("span", "bqt-idle", labelled && squeezed.label);
  idle.title = "No job ran in this period, so it is not drawn to scale";
  return [...marks, placed(idle, squeezed.place, 1 - squeezed.place)];
}

/** Hides each label of the heading that would run into one to its right. The idle time stays. */
export function thinLabels(head: HTMLElement): void {
  const [idle, ran] = [head.querySelector(".bqt-idle"), head.querySelector(".bqt-ran")];
  if (idle && ran) ran.classList.toggle("bqt-crowded", textOf(idle).right > textOf(ran).left - 4);
  let taken = idle?.getBoundingClientRect().left ?? Number.POSITIVE_INFINITY;
  for (const tick of [...head.querySelectorAll(".bqt-tick")].reverse()) {
    const { left, right } = tick.getBoundingClientRect();
    if (!tick.classList.toggle("bqt-crowded", right > taken)) taken = left;
  }
}

function textOf(element: Element): DOMRect {
  const range = new Range();
  range.selectNodeContents(element);
  return range.getBoundingClientRect();
}

export function drawLegend(styles: Timeline["styles"]): HTMLElement[] {
  return Object.entries(styles).map(([kind, style]) =>
    h("span", "bqt-key", bar(kind, style, Math.min(style.thickness, 12)), style.words),
  );
}

/** Calls back with the two ends of a drag across the tracks. */
export function zoomByDragging(
  area: HTMLElement,
  plot: HTMLElement,
  zoom: (left: number, right: number) => void,
): void {
  const band = h("span", "bqt-band");
  let start: number | null = null;
  const ends = (from: number, to: number): [number, number] => {
    const box = plot.getBoundingClientRect();
    const place = (x: number) => Math.min(Math.max((x - box.left) / box.width, 0), 1);
    return [place(Math.min(from, to)), place(Math.max(from, to))];
  };
  const stop = () => {
    start = null;
    band.remove();
  };
  area.addEventListener("pointerdown", ({ button, target, clientX }) => {
    start = button === 0 && (target as Element).closest(".bqt-track") ? clientX : null;
  });
  area.addEventListener("pointermove", (event) => {
    if (start === null || !event.buttons) return stop();
    if (Math.abs(event.clientX - start) < DRAG_PIXELS) return;
    // Capturing also keeps the end of the drag from counting as a click on a row.
    area.setPointerCapture(event.pointerId);
    const [left, right] = ends(start, event.clientX);
    plot.append(placed(band, left, right - left));
  });
  area.addEventListener("pointerup", (event) => {
    if (start !== null && band.isConnected) zoom(...ends(start, event.clientX));
    stop();
  });
  area.addEventListener("pointercancel", stop);
}
