// What a problem's or a blocker's jobs have in common, as paired bars. A click lists those jobs.

import type { FactorJobs, FactorRow, Factors } from "../generated/messages";
import { button, h, onChange, redraw, setText } from "./dom";
import { jobLine } from "./jobs";
import type { Kernel } from "./kernel";

type Results = Omit<Factors, "work">;

export function factors(kernel: Kernel, open: (key: string) => void) {
  const work = h("span", { class: "bqf-busy bqf-hint", role: "status" });
  const body = h("div");
  const head = h("div", "bqc-head", h("b", {}, "In common"), work);
  const element = h("section", { class: "bqc", "aria-label": "In common", hidden: "" }, head, body);

  const drawResults = onChange(({ error, summary, recorded, rows, notes, listed }: Results) =>
    redraw(
      body,
      error && h("p", { class: "bqf-note bqf-amber", role: "alert" }, error),
      error && button("Compare again", () => kernel.send("compare_again"), "bqf-link"),
      !rows.length && summary && h("p", "bqf-muted", summary),
      ...rows.flatMap((row, place) => [
        factor(row, () => kernel.send("choose_factor", { place })),
        row.chosen && listed && jobList(kernel, listed, open),
      ]),
      ...notes.map((note) => h("p", "bqc-note", note)),
      recorded && h("p", "bqc-note", recorded),
    ),
  );
  const draw = (state: Factors | null) => {
    element.hidden = !state;
    if (!state) return;
    const { work: label, ...results } = state;
    work.hidden = !label || kernel.ended;
    setText(work, label);
    drawResults(results);
  };
  return { element, draw };
}

function factor({ text, sentence, bars, detail, chosen }: FactorRow, click: () => void) {
  const pair = bars.flatMap(([share, caption], side) => {
    const fill = share > 0 && h("i");
    if (fill) fill.style.width = `${share * 100}%`;
    return [h("span", `bqc-bar bqf-${side ? "grey" : "red"}`, fill), h("span", {}, caption)];
  });
  const action = h("span", "bqc-action", chosen ? "Hide jobs" : "List jobs");
  const element = button(
    [
      h("span", "bqc-title", h("b", {}, text), action),
      h("span", "bqc-pair", ...pair),
      detail && h("span", "bqc-note", detail),
    ],
    click,
    "bqc-factor",
  );
  element.ariaLabel = `${sentence} ${detail}`.trim();
  element.ariaExpanded = String(chosen);
  return element;
}

function jobList(
  kernel: Kernel,
  { rows, hidden, repair }: FactorJobs,
  open: (key: string) => void,
) {
  const more = `Show more (${hidden.toLocaleString("en")} left)`;
  return h(
    "div",
    "bqc-jobs",
    repair && button(repair, () => kernel.send("repair_factor"), "bqf-button bqf-for-whole-flow"),
    ...rows.map((row) => button(jobLine(row), () => open(row.key), "bqf-job")),
    hidden > 0 && button(more, () => kernel.send("more_of_factor"), "bqf-link"),
  );
}
