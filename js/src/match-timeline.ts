// A search's matches on one timeline, under the verdict of the last.

import type { MatchChart, Row } from "../generated/messages";
import { button, h } from "./dom";
import { drawLegend, drawRow, drawScale } from "./gantt";
import type { Kernel } from "./kernel";

export function matchTimeline(kernel: Kernel, chart: MatchChart): HTMLElement {
  const open = (key: string) => kernel.send("open_match", { key });
  const origin = h("span", "bqt-title", chart.origin && `From ${chart.origin}`);
  const head = h(
    "div",
    "bqt-head",
    h("div", "bqt-name", origin),
    h("div", "bqt-track", ...drawScale(chart, true)),
    h("div", "bqt-ran", "Ran for"),
  );
  const rows = chart.rows.map((row) => chartRow(row, chart, open));
  const list = h("div", { class: "bqt-list", role: "group", "aria-label": "Matches over time" });
  list.append(...rows);
  const body = h("div", "bqt-body", h("div", "bqt-grid", ...drawScale(chart, false)), list);
  return h(
    "div",
    "bqt bqf-match-timeline",
    chart.status && outcome(chart, open),
    h("p", "bqt-summary", chart.summary),
    h("div", "bqt-scroller", head, body),
    h("div", "bqf-legend", ...drawLegend(chart.styles)),
  );
}

function outcome(chart: MatchChart, open: (key: string) => void): HTMLElement {
  const { key, status, headline, detail, hint } = chart;
  return h(
    "div",
    { class: `bqf-last-verdict bqf-${chart.tone}`, role: "status" },
    h("span", "bqf-status", status.toUpperCase()),
    h(
      "div",
      {},
      h("b", {}, headline),
      detail && h("div", {}, detail),
      hint && h("div", {}, `What to do: ${hint}`),
      chart.recorded && h("div", "bqf-recorded", chart.recorded),
    ),
    key !== null && button("Open job", () => open(key)),
  );
}

function chartRow(row: Row, chart: MatchChart, open: (key: string) => void): HTMLElement {
  const element = drawRow(row, chart.styles);
  element.role = row.id ? "button" : "note";
  if (!row.id) return element;
  element.tabIndex = 0;
  element.addEventListener("click", () => open(row.id));
  element.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" && event.key !== " ") return;
    event.preventDefault();
    event.stopPropagation();
    open(row.id);
  });
  return element;
}
