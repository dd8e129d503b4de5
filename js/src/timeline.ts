// The Timeline tab. Python has worked the chart out; this draws it and relays clicks.
import type { PathStep, Timeline } from "../generated/messages";
import { button, fill, h, isRepeatClick, redraw, setText } from "./dom";
import { drawLegend, drawRow, drawScale, thinLabels, zoomByDragging } from "./gantt";
import { runs } from "./history";
import type { Kernel } from "./kernel";

export function timeline(kernel: Kernel): HTMLElement {
  const zoomTo = (key: string | null) => kernel.send("zoom_to", { key });
  const summary = h("p", "bqt-summary", "Open a flow to see where its time went.");
  const steps = h("div", "bqt-steps");
  const toSelected = button("Zoom to selected", () => zoomTo(kernel.get("selected")));
  const toWhole = button("Whole flow", () => zoomTo(null));
  const fold = button("Close groups", () => kernel.send("fold"));
  const origin = h("span", "bqt-title");
  const scale = h("div", { class: "bqt-track", title: "Drag across the chart to zoom" });
  const head = h(
    "div",
    "bqt-head",
    h("div", "bqt-name", origin),
    scale,
    h("div", { class: "bqt-ran", title: "How long the job ran, over all its attempts" }, "Ran for"),
  );
  const grid = h("div", "bqt-grid");
  const list = h("div", { class: "bqt-list", role: "listbox", tabindex: "0" });
  list.ariaLabel = "Jobs over time";
  const scroller = h("div", "bqt-scroller", head, h("div", "bqt-body", grid, list));
  const detail = h("p", "bqt-detail");
  const legend = h("div", "bqf-legend");
  const tools = h("div", "bqt-tools", steps, fold, toSelected, toWhole);

  let chart: Timeline | null = null;
  let followed: string | null = null;
  /** Where the keyboard is. Unlike the selection, it can rest on a group. */
  let cursor = 0;
  const rowElements = () => [...list.children] as HTMLElement[];
  const indexOf = (id: unknown) => chart?.rows.findIndex((row) => row.id === id) ?? -1;

  function showCursor(scroll: boolean): void {
    const selected = kernel.get("selected");
    for (const [index, row] of rowElements().entries()) {
      row.ariaSelected = String(row.dataset.id === selected);
      row.classList.toggle("bqt-cursor", index === cursor);
    }
    for (const step of steps.querySelectorAll("button")) {
      step.ariaPressed = String(step.dataset.id === selected);
    }
    setText(detail, chart?.rows[cursor]?.description ?? "");
    const row = rowElements()[cursor];
    list.setAttribute("aria-activedescendant", row?.id ?? "");
    if (!row || !scroll) return;
    // Not scrollIntoView, which would move the notebook too.
    const lowest = row.offsetTop + row.offsetHeight + head.offsetHeight - scroller.clientHeight;
    scroller.scrollTop = Math.min(Math.max(scroller.scrollTop, lowest), row.offsetTop);
  }

  function followSelection(): void {
    followed = kernel.get("selected");
    cursor = Math.max(indexOf(followed), 0);
    showCursor(true);
  }

  function drawStep({ key, label, share, tip }: PathStep): HTMLElement {
    if (key === null) return h("span", "bqt-aside", label);
    const step = button(label, () => kernel.send("select", { key }), "bqf-button bqt-step");
    step.append(h("span", "bqt-aside", share));
    step.dataset.id = key;
    step.title = tip;
    return step;
  }

  function draw(next: Timeline): void {
    chart = next;
    // An opened group moves down, and the cursor stays on the first job that came out of it.
    const cursorId = list.querySelector<HTMLElement>(".bqt-cursor:not(.bqt-opening)")?.dataset.id;
    const chain = next.steps.flatMap((step) => [h("span", "bqt-aside", "›"), drawStep(step)]);
    redraw(steps, h("span", "bqt-aside", "◆ Critical path"), ...chain.slice(1));
    setText(summary, next.summary);
    const [date, ...time] = next.origin.split(" ");
    fill(origin, "From ", h("span", "bqt-date", `${date} `), time.join(" "));
    origin.title = `Times are counted from ${next.origin}`;
    toWhole.disabled = !next.zoomed;
    fill(scale, ...drawScale(next, true));
    thinLabels(head);
    fill(grid, ...drawScale(next, false));
    fill(list, ...next.rows.map((row) => drawRow(row, next.styles)));
    fill(legend, ...drawLegend(next.styles));
    const index = indexOf(cursorId);
    cursor = index >= 0 ? index : Math.min(cursor, next.rows.length - 1);
  }

  function moveTo(index: number, open: boolean): void {
    cursor = Math.min(Math.max(index, 0), list.children.length - 1);
    const row = chart?.rows[cursor];
    if (row && !row.is_group) kernel.send("select", { key: row.id });
    else if (row && open) {
      list.children[cursor]?.classList.add("bqt-opening");
      kernel.send("open_group", { node_id: row.id });
    }
    showCursor(true);
  }

  list.addEventListener("click", (event) => {
    const index = rowElements().findIndex((row) => row.contains(event.target as Node));
    if (index >= 0 && !isRepeatClick(event)) moveTo(index, true);
  });
  list.addEventListener("keydown", (event) => {
    const next = { ArrowUp: cursor - 1, ArrowDown: cursor + 1, Home: 0, End: Infinity }[event.key];
    const opens = ["Enter", " ", "ArrowRight"].includes(event.key);
    if (!opens && next === undefined) return;
    event.preventDefault();
    event.stopPropagation();
    moveTo(next ?? cursor, opens);
  });
  zoomByDragging(scroller, grid, (left, right) => kernel.send("zoom", { left, right }));

  // A hidden tab has no height to scroll in, so look for the selection once it has some.
  let visible = false;
  kernel.onResize(scroller, () => {
    thinLabels(head);
    if (!visible && scroller.clientHeight) followSelection();
    visible = scroller.clientHeight > 0;
  });
  kernel.watch(["timeline", "selected", "graph"], (next) => {
    const selected = kernel.get("selected");
    fold.hidden = !kernel.get("graph")?.can_fold;
    if (next && next !== chart) draw(next);
    // A new selection may arrive before the rows that hold it.
    if (selected !== followed && indexOf(selected) >= 0) followSelection();
    else showCursor(false);
  });
  return h("div", "bqt", runs(kernel), summary, tools, scroller, legend, detail);
}
