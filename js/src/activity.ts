// The strip of recent events while Live is on.

import type { Live } from "../generated/messages";
import { button, h, onChange, redraw, setText } from "./dom";
import type { Kernel } from "./kernel";

export function activity(kernel: Kernel): HTMLElement {
  const totals = h("b", "bqf-totals");
  const events = h("span", "bqf-events");
  const element = h("section", { class: "bqf-activity", "aria-label": "Activity" }, totals, events);
  const drawEvents = onChange(([recent, problem]: [Live["events"], string]) => {
    const chips = recent.map(({ key, name, id, kind, tone, time }) => {
      const [when, which] = [time, id].map((text) => text && h("span", "bqf-muted", text));
      const label = [when, name, which, h("b", `bqf-${tone}`, kind)];
      return button(label, () => kernel.send("show", { key }), "bqf-event");
    });
    const trouble = { class: "bqf-lost", role: "alert", title: problem };
    if (problem) redraw(events, h("span", trouble, problem));
    else redraw(events, ...chips, !chips.length && h("span", "bqf-muted", "No events yet"));
  });
  kernel.watch(["live"], (live) => {
    element.hidden = !live.on;
    setText(totals, live.rate);
    totals.title = live.counts;
    drawEvents([live.events, live.problem]);
  });
  return element;
}
