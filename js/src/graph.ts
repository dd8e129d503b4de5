// The canvas with its tools and legend.

import type { Graph } from "../generated/messages";
import { Canvas } from "./canvas";
import { button, fill, h, iconButton, onChange, setText } from "./dom";
import { jobSearch } from "./jobs";
import type { Kernel } from "./kernel";

export function graphPane(kernel: Kernel): HTMLElement {
  const search = jobSearch(kernel);
  const canvas = new Canvas(kernel, search.browse);
  const fold = button("Close groups", () => kernel.send("fold"));
  const fit = button("Fit", () => canvas.fit());
  fit.title = "Show the whole graph. Drag to move the graph. To zoom, hold Ctrl or Cmd and scroll.";
  const note = h("span", "bqf-muted");
  const tools = h(
    "div",
    "bqf-tools",
    search.element,
    note,
    fold,
    iconButton("minus", "Zoom out", () => canvas.zoomBy(0.8)),
    iconButton("plus", "Zoom in", () => canvas.zoomBy(1.25)),
    fit,
  );
  const legend = h("div", { class: "bqf-legend", role: "group", "aria-label": "Legend" });
  const empty = h("div", "bqf-empty");

  const drawLegend = onChange(([states, kinds]: [Graph["legend"], string[]]) =>
    fill(
      legend,
      ...states.map(({ symbol, word, tone }) => h("span", {}, h("b", `bqf-${tone}`, symbol), word)),
      kinds.includes("child") && h("span", {}, h("i"), "parent → child (the child runs first)"),
      kinds.includes("dependency") &&
        h("span", {}, h("i", "bqf-dashed"), "job → the job that runs after it"),
    ),
  );
  kernel.watch(["graph", "work"], (graph) => {
    const invitation = "No flow is open. Use the box above, or choose one in Overview or Flows.";
    setText(empty, graph ? "" : kernel.get("work").label ? "Reading the flow…" : invitation);
    if (!graph) return;
    fold.hidden = !graph.can_fold;
    setText(note, graph.note);
    drawLegend([graph.legend, [...new Set(graph.links.map((link) => link.kind))]]);
  });
  return h("div", "bqf-graph-pane", tools, canvas.element, legend, empty);
}
