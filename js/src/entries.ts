// An investigation's entries. Each shows what it read or wrote, and a flow opens in the graph.
import type { EntryRow } from "../generated/messages";
import { button, h, onChange, redraw, setText } from "./dom";
import type { Kernel } from "./kernel";

export function entries(kernel: Kernel): HTMLElement {
  const [name, summary] = [
    h("b", "bqf-address"),
    h("span", { class: "bqf-muted", role: "status" }),
  ];
  const earlier = button("Previous entry", () => kernel.send("step", { by: -1 }));
  const later = button("Next entry", () => kernel.send("step", { by: 1 }));
  const fold = button("", () =>
    kernel.send("unfold_entries", { on: !kernel.get("entries")?.unfolded }),
  );
  const head = h(
    "div",
    "bqf-filters",
    name,
    summary,
    h("span", "bqe-buttons", earlier, later, fold),
  );
  const list = h("div", "bqe-list");
  const [when, words] = [h("div", "bqf-muted"), h("div", "bqe-words")];
  const answer = h("div", { class: "bqe-answer", tabindex: "0" }, when, words);
  const body = h("div", "bqe-body", list, answer);
  const element = h("section", { class: "bqe-entries", "aria-label": "Entries" }, head, body);

  const row = ({ number, time, call, outcome, tone }: EntryRow, chosen: number | null) => {
    const parts = [
      h("span", "bqf-muted", time),
      h("span", "bqe-call", call),
      h("span", `bqf-badge bqf-${tone}`, outcome),
    ];
    const control = button(parts, () => kernel.send("entry", { number }), "bqe-row");
    control.title = call;
    control.ariaCurrent = String(number === chosen);
    return control;
  };
  const drawRows = onChange(([rows, chosen]: [EntryRow[], number | null, boolean]) => {
    redraw(list, ...rows.map((one) => row(one, chosen)));
    // Only the list scrolls: `scrollIntoView` would move the notebook too.
    const current = list.querySelector<HTMLElement>("[aria-current=true]");
    if (!current) return;
    const least = current.offsetTop + current.offsetHeight - list.clientHeight;
    list.scrollTop = Math.min(current.offsetTop, Math.max(least, list.scrollTop));
  });
  kernel.watch(["entries"], (state) => {
    element.hidden = !state;
    if (!state) return;
    setText(name, state.name);
    setText(summary, state.summary);
    setText(fold, state.unfolded ? "Hide entries" : "Show entries");
    fold.ariaExpanded = String(state.unfolded);
    earlier.ariaDisabled = String(!state.can_back);
    later.ariaDisabled = String(!state.can_forward);
    body.hidden = !state.unfolded || !state.rows.length;
    setText(when, state.when || "Choose an entry to see what it read or wrote.");
    setText(words, state.answer);
    drawRows([state.rows, state.chosen, state.unfolded]);
  });
  return element;
}
