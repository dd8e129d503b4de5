// What a search from the id box has found. It folds to one line once a match is opened.

import type { MatchChart, Matches, MatchRow } from "../generated/messages";
import { button, h, iconButton, onChange, redraw, setText, spanWords } from "./dom";
import { thinLabels } from "./gantt";
import type { Kernel } from "./kernel";
import { matchTimeline } from "./match-timeline";
import { progress } from "./toolbar";

const COLUMNS = ["Job", "State", "Age", "Found in"];
const FEW = 8;
const HINT =
  "To narrow the search, add words such as state:failed queue:mail error:timeout data.order.id:1042";

type Results = Pick<Matches, "rows" | "hidden" | "notes" | "choice"> & {
  error: string;
  chart: MatchChart | null;
};

export function matches(kernel: Kernel): HTMLElement {
  let state: Matches | null = null;
  const title = h("b");
  const summary = h("span", { class: "bqf-muted", role: "status" });
  const age = h("span", "bqf-age");
  const recorded = h("span", "bqf-recorded");
  const work = progress(() => kernel.send("stop_search"));
  const fold = button("", () => kernel.send("unfold_matches", { on: !state?.unfolded }));
  const view = button("", () => kernel.send("chart_matches", { on: !state?.as_timeline }));
  const again = button("Search again", () => kernel.send("search_again"));
  const asId = button("", () => kernel.send("open_as_id"));
  const close = iconButton("close", "Close the matches", () => kernel.send("close_matches"));
  const buttons = h("span", "bqf-steps", asId, view, fold, again, close);
  const head = h("div", "bqf-filters", title, summary, age, recorded, work.element, buttons);
  const results = h("div", "bqf-results");
  const about = { class: "bqf-matches", "aria-label": "Matches", hidden: "" };
  const element = h("section", about, head, results);

  const drawAge = () => {
    const at = !state?.recorded && state?.searched_at;
    setText(age, at ? `searched ${spanWords(kernel.now() - at)} ago` : "");
  };
  const thinTicks = () => {
    const scale = results.querySelector<HTMLElement>(".bqt-head");
    if (scale) thinLabels(scale);
  };
  kernel.onResize(results, thinTicks);
  const drawResults = onChange(({ rows, hidden, notes, error, choice, chart }: Results) => {
    redraw(
      results,
      error && h("div", { class: "bqf-note bqf-red", role: "alert" }, error),
      ...[...notes, ...(chart?.notes ?? [])].map((note) => h("div", "bqf-note bqf-amber", note)),
      choice && h("div", "bqf-choice", choice),
      rows.length > FEW && h("div", "bqf-narrow bqf-muted", HINT),
      chart ? matchTimeline(kernel, chart) : rows.length > 0 && table(kernel, rows, hidden),
    );
    thinTicks();
  });
  kernel.everySecond(drawAge);
  kernel.receive("matches", (next) => {
    state = next;
    element.hidden = !next;
    element.classList.toggle("bqf-choosing", Boolean(next?.unfolded && next.rows.length));
    if (!next)
      return drawResults({ rows: [], hidden: 0, notes: [], error: "", choice: "", chart: null });
    setText(asId, `Open job ${next.unlisted_id}`);
    asId.hidden = !next.unlisted_id || !next.unfolded;
    setText(title, `Search for “${next.text}”`);
    setText(summary, next.summary);
    setText(recorded, next.recorded);
    setText(view, next.as_timeline ? "List" : "Timeline");
    view.title = next.as_timeline
      ? "List the matches"
      : "Put the matches in order, with their gaps";
    view.hidden = !next.can_chart || !next.unfolded;
    setText(fold, next.unfolded ? "Hide matches" : "Show matches");
    fold.ariaExpanded = String(next.unfolded);
    fold.hidden = !next.rows.length && !next.notes.length;
    again.hidden = !next.can_repeat || (!next.searched_at && !next.work.error);
    results.hidden = !next.unfolded && !next.work.error;
    work.draw(next.work);
    drawAge();
    const { rows, hidden, notes, choice, chart } = next;
    drawResults({ rows, hidden, notes, choice, chart, error: next.work.error });
  });
  return element;
}

function table(kernel: Kernel, rows: MatchRow[], hidden: number): HTMLElement {
  const label = `Show more (${hidden.toLocaleString("en")} left)`;
  const last = h(
    "td",
    { colspan: String(COLUMNS.length) },
    button(label, () => kernel.send("more_matches"), "bqf-link"),
  );
  return h(
    "table",
    "bqf-table",
    h("thead", {}, h("tr", {}, ...COLUMNS.map((title) => h("th", {}, title)))),
    h("tbody", {}, ...rows.map((row) => matchRow(kernel, row))),
    hidden > 0 && h("tfoot", {}, h("tr", {}, last)),
  );
}

function matchRow(kernel: Kernel, { job, age, field, excerpt }: MatchRow): HTMLElement {
  const link = h("button", { type: "button", class: "bqf-link" }, job.name);
  const element = h(
    "tr",
    "bqf-flow",
    h("td", {}, link, h("span", "bqf-hint", job.where)),
    h("td", {}, h("span", `bqf-state bqf-${job.tone}`, job.status)),
    h("td", {}, age),
    h("td", {}, h("span", "bqf-muted", `${field}: `), h("code", {}, excerpt)),
  );
  element.addEventListener("click", () => kernel.send("open_match", { key: job.key }));
  return element;
}
