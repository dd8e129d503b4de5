// The strip of recent events while Live is on.

import type { Live } from "../generated/messages";
import { button, h, onChange, redraw, setText } from "./dom";
import type { Kernel } from "./kernel";

export function activity(kernel: Kernel): HTMLElement {
  const totals = h("b", "bqf-totals");
  const events = h("span", "bqf-events");
  const element = h("section", { class: "bqf-activity", "aria-label": "Activity" }, totals, events);
  const drawEvents = onChange(([recent, problem]: [Live["events"], string]) => {
    const chips = recent.map(({ key, name, kind, tone, time }) => {
      const label = [h("span", "bqf-muted", time), name, h("b", `bqf-${tone}`, kind)];
      return button(label, () => kernel.send("show", { key }), "bqf-event");
    });
    if (problem) redraw(events, h("span", { class: "bqf-lost", role: "alert" }, problem));
    else redraw(events, ...chips, !chips.length && h("span", "bqf-muted", "No events yet"));
  });
  kernel.watch(["live"], (live) => {
    element.hidden = !live.on;
    setText(totals, [live.rate, live.counts].filter(Boolean).join(" · "));
    drawEvents([live.events, live.problem]);
  });
  return element;
}
