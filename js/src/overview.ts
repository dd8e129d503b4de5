// The Overview tab: the broker's problems, its queues and its schedulers.

import type { Cell, Overview, Table } from "../generated/messages";
import { button, h, onChange, redraw, setText, spanWords, textBox } from "./dom";
import type { Kernel } from "./kernel";
import { openProblem, problemTable } from "./problems";
import { askWhileSeen } from "./rescans";
import { progress } from "./toolbar";

export function overview(kernel: Kernel): HTMLElement {
  const status = h("span", "bqo-status");
  const headline = h("span", { class: "bqo-headline", role: "status" });
  const [age, recorded] = [h("span", "bqf-age"), h("span", "bqf-recorded")];
  const work = progress(() => kernel.send("cancel_overview"));
  const again = button("Read again", () => kernel.send("read_overview"));
  const head = h("div", {}, status, headline, work.element, age, recorded, again);

  const parts = h("span", { class: "bqo-parts", role: "group", "aria-label": "Show" });
  const filter = textBox("Filter the overview", "Filter by queue or error");
  filter.addEventListener("input", () => kernel.send("filter_overview", { text: filter.value }));
  const clear = button("Clear", () => kernel.send("filter_overview", { text: "" }), "bqf-link");
  const tools = h("div", "bqf-filters", parts, filter, clear);

  const notes = h("div", "bqo-notes");
  const list = h("div", "bqo-list");
  const body = h("div", "bqo-body", list, openProblem(kernel));
  askWhileSeen(kernel, body, () => kernel.send("reread_overview"));

  const drawAge = () => {
    const at = kernel.get("overview")?.read_at;
    setText(age, at ? `read ${spanWords(kernel.now() - at)} ago` : "");
  };
  const drawParts = onChange(([all, chosen]: [Overview["parts"], string]) =>
    redraw(
      parts,
      ...all.map(([part, title, size]) => {
        const label = [title, " ", h("span", "bqf-muted", size)];
        const choice = button(label, () => kernel.send("overview_part", { part }));
        choice.ariaPressed = String(part === chosen);
        return choice;
      }),
    ),
  );
  const drawNotes = onChange(([error, all]: [string, string[]]) =>
    redraw(
      notes,
      error && h("div", { class: "bqf-note bqf-red", role: "alert" }, error),
      ...all.map((note) => h("div", "bqf-note bqf-amber", note)),
    ),
  );
  const drawList = onChange(
    (shown: Pick<Overview, "problems" | "table" | "hidden" | "empty"> | null) => {
      const label = `Show more (${shown?.hidden.toLocaleString("en")} left)`;
      const more = button(label, () => kernel.send("more_overview"), "bqf-link bqo-more");
      redraw(
        list,
        shown?.table && sortableTable(kernel, shown.table),
        shown?.problems.length ? problemTable(kernel, shown.problems) : null,
        shown?.empty && h("p", "bqo-empty bqf-muted", shown.empty),
        shown?.hidden ? more : null,
      );
    },
  );
  const toTop = onChange((_view: unknown) => list.scrollTo(0, 0));

  kernel.everySecond(drawAge);
  kernel.watch(["overview", "overview_work"], (state) => {
    const reading = kernel.get("overview_work");
    if (!reading) return;
    const isOutdated = Boolean(reading.error) || (kernel.ended && !state?.recorded);
    head.className = `bqo-head bqf-${state && !isOutdated ? state.tone : "grey"}`;
    status.hidden = !state?.status;
    setText(status, state?.status.toUpperCase() ?? "");
    setText(headline, state?.headline ?? (reading.error ? "No overview" : "Looking for problems…"));
    setText(recorded, state?.recorded ?? "");
    work.draw(reading);
    again.hidden = Boolean(reading.label) || kernel.get("toolbar").offline || kernel.ended;
    drawAge();
    drawNotes([reading.error, state?.notes ?? []]);
    tools.hidden = body.hidden = !state;
    if (!state) return drawList(null);

    const { part, problems, table, hidden, empty } = state;
    drawParts([state.parts, part]);
    if (!filter.matches(":focus")) filter.value = state.filter;
    clear.hidden = !state.filter;
    drawList({ problems, table, hidden, empty });
    toTop([part, state.filter, table?.sorted_by, table?.descending]);
    for (const row of list.querySelectorAll<HTMLElement>("[data-opens]")) {
      row.ariaCurrent = String(row.dataset.opens === state.opened?.id);
    }
  });
  return h("section", { class: "bqo", "aria-label": "Overview" }, head, notes, tools, body);
}

function sortableTable(kernel: Kernel, { columns, rows, sorted_by, descending }: Table) {
  const align = (column: number) => (columns[column]?.is_number ? "bqo-number" : "");
  const heads = columns.map(({ title, tip }, column) => {
    const sort = button(title, () => kernel.send("sort_overview", { title }), "bqo-sort");
    const head = h("th", { class: align(column), title: tip }, sort);
    if (title === sorted_by) head.ariaSort = descending ? "descending" : "ascending";
    return head;
  });
  const lines = rows.map((cells) => {
    const row = cells.map((cell, column) => h("td", align(column), cellContent(kernel, cell)));
    return h("tr", cells[0]?.link ? { "data-opens": cells[0].target } : {}, ...row);
  });
  return h(
    "table",
    "bqf-table bqo-sortable",
    h("thead", {}, h("tr", {}, ...heads)),
    h("tbody", {}, ...lines),
  );
}

function cellContent(kernel: Kernel, { text, tone, link, target }: Cell): HTMLElement {
  const problems = () => kernel.send("problems_of", { queue: target });
  const scheduler = () => kernel.send("open_scheduler", { key: target });
  let content: HTMLElement = h("span", tone ? `bqf-state bqf-${tone}` : "", text);
  if (link === "problems") content = button(text, problems, `bqf-badge bqf-${tone}`);
  if (link === "scheduler") content = button(text, scheduler, "bqf-link");
  content.title = text; // A long text is cut to fit its column.
  return content;
}
