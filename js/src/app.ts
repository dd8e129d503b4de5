// The explorer's own panels. They are items of one grid with the ipywidgets forms around them.
import type { AnyModel } from "@anywidget/types";
import type { State } from "../generated/messages";
import { activity } from "./activity";
import { banner, findings } from "./banner";
import { h, uniqueId } from "./dom";
import { entries } from "./entries";
import { flows } from "./flows";
import { followClicks } from "./focus";
import { graphPane } from "./graph";
import { versions } from "./history";
import { inspector } from "./inspector";
import { onReconnect } from "./jupyter";
import { Kernel } from "./kernel";
import { followKeys } from "./keyboard";
import { matches } from "./matches";
import { overview } from "./overview";
import { pythonLines } from "./python";
import { timeline } from "./timeline";
import { notice, tabs, toolbar } from "./toolbar";

/** Unless it was made taller than usual, the explorer gives way to a short window. */
function graphHeight(pixels: number): string {
  return pixels > 480 ? `${pixels}px` : `min(${pixels}px, max(340px, 100vh - 340px))`;
}

export function mount(
  model: AnyModel,
  state: Partial<State>,
  el: HTMLElement,
  signal: AbortSignal,
) {
  const kernel = new Kernel(model, state, signal);
  const picture = `.bqf-fallback-${kernel.get("token")}`;
  const panels = h(
    "div",
    "bqf-panels",
    h("style", {}, `${picture}, .jp-OutputArea-child:has(${picture}) { display: none !important }`),
    ...[toolbar, entries, notice, matches, versions, banner].map((panel) => panel(kernel)),
    h("div", "bqf-tab-row", tabs(kernel), activity(kernel)),
    ...[overview, graphPane, inspector, findings, timeline, flows].map((panel) => panel(kernel)),
    ...pythonLines(kernel),
  );
  kernel.watch(["tool", "height", "graph"], () => {
    panels.dataset.tool = kernel.get("tool");
    panels.classList.toggle("bqf-no-flow", !kernel.get("graph"));
    panels.style.setProperty("--bqf-height", graphHeight(kernel.get("height")));
  });

  el.classList.add("bqf-view");
  el.dataset.lmSuppressShortcuts = "true";
  // Where there are no ipywidgets, as in marimo, the view is its own frame.
  el.append(kernel.get("framed") ? panels : h("div", "bqflow", h("div", "bqf-grid", panels)));
  // The frame may be attached later than this view is drawn.
  let followed: HTMLElement | undefined;
  kernel.onResize(panels.querySelector(".bqf-toolbar") ?? el, () => {
    const frame = panels.closest<HTMLElement>(".bqflow");
    if (!frame || frame === followed) return;
    followed = frame;
    followClicks(frame, kernel);
    frame.tabIndex = -1; // A click between the controls leaves the focus here, not on the cell.
    followKeys(frame, signal);
  });

  const view = uniqueId();
  kernel.send("mounted");
  kernel.onClose(onReconnect(model, () => kernel.send("mounted")));
  kernel.send("shown", { view });
  kernel.onClose(() => {
    el.replaceChildren();
    kernel.send("gone", { view });
  });
}
