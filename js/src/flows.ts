// The Flows tab: the broker's flows, worst first, grouped by cause and error.

import type { FlowRow, Flows } from "../generated/messages";
import { button, fill, h, onChange, redraw, setText, spanWords, textBox } from "./dom";
import type { Kernel } from "./kernel";
import { askWhileSeen } from "./rescans";
import { progress } from "./toolbar";

type Filter = keyof Flows["filters"];
type Choice = [value: string, label: string];

const STATUSES: Choice[] = [
  ["", "Any status"],
  ["failed", "failed, or has a failed job"],
  ...["stuck", "unknown", "running", "done"].map((word): Choice => [word, word]),
];
const AGES: Choice[] = [
  ["", "Any age"],
  ["-300", "Newer than 5 min"],
  ["-3600", "Newer than 1 h"],
  ["300", "Older than 5 min"],
  ["1800", "Older than 30 min"],
  ["3600", "Older than 1 h"],
  ["86400", "Older than 1 day"],
];
const COLUMNS = ["Flow", "Queue", "Age", "Jobs", "Deleted in"];

export function flows(kernel: Kernel): HTMLElement {
  const name = textBox("Name", "Filter by flow name");
  const status = h("select", { "aria-label": "Status" });
  const queue = h("select", { "aria-label": "Queue" });
  const age = h("select", { "aria-label": "Age" });
  offer(status, STATUSES);
  offer(age, AGES);
  const fields = Object.entries({ name, status, queue, age }) as [
    Filter,
    typeof name | typeof age,
  ][];
  for (const [field, control] of fields) {
    control.addEventListener("input", () => kernel.send("filter", { field, value: control.value }));
  }
  const scan = button("Scan again", () => kernel.send("scan"));
  const work = progress(() => kernel.send("cancel_scan"));
  const summary = h("span", { class: "bqf-muted", role: "status" });
  const scanned = h("span", "bqf-age");
  const recorded = h("span", "bqf-recorded");
  const clear = button("Clear filters", () => kernel.send("clear_filters"), "bqf-link");
  const results = h("div", "bqf-results");
  const drawAge = () => {
    const at = kernel.get("flows")?.scanned_at;
    setText(scanned, at ? `scanned ${spanWords(kernel.now() - at)} ago` : "");
    const passed = at ? kernel.now() - at : 0;
    for (const cell of results.querySelectorAll<HTMLElement>("[data-age]")) {
      setText(cell, spanWords(Number(cell.dataset.age) + passed));
    }
    for (const cell of results.querySelectorAll<HTMLElement>("[data-left]")) {
      const left = Number(cell.dataset.left) - passed;
      setText(cell, left > 0 ? spanWords(left) : "a moment");
    }
  };
  kernel.everySecond(drawAge);
  askWhileSeen(kernel, results, () => kernel.send("rescan"));

  const drawQueues = onChange((queues: string[]) =>
    offer(queue, [["", "Any queue"], ...queues.map((one): Choice => [one, one])]),
  );
  const drawResults = onChange(([groups, notes, error]: [Flows["groups"], string[], string]) =>
    redraw(
      results,
      error && h("div", { class: "bqf-note bqf-red", role: "alert" }, error),
      ...notes.map((note) => h("div", "bqf-note bqf-amber", note)),
      groups.length > 0 && table(kernel, groups),
    ),
  );
  kernel.watch(["flows", "scan"], () => {
    const [state, scanning] = [kernel.get("flows"), kernel.get("scan")];
    if (!scanning) return;
    const chosen = queue.value;
    drawQueues(state?.queues ?? []);
    queue.value = chosen;
    for (const [field, control] of fields) {
      if (state && !control.matches(":focus")) control.value = state.filters[field];
    }
    scan.hidden = scanned.hidden = summary.hidden = Boolean(scanning.label);
    scan.hidden ||= kernel.get("toolbar").offline;
    scanned.hidden ||= Boolean(state?.recorded);
    setText(recorded, state?.recorded ?? "");
    work.draw(scanning);
    clear.hidden = !Object.values(state?.filters ?? {}).some(Boolean);
    setText(summary, state?.summary ?? "");
    drawResults([state?.groups ?? [], state?.notes ?? [], scanning.error]);
    drawAge();
  });
  const filters = h("div", "bqf-filters", name, status, queue, age);
  filters.append(scan, scanned, recorded, work.element, summary, clear);
  return h("section", { class: "bqf-flows", "aria-label": "Flows" }, filters, results);
}

function offer(select: HTMLSelectElement, choices: Choice[]): void {
  fill(select, ...choices.map(([value, label]) => h("option", { value }, label)));
}

function table(kernel: Kernel, groups: Flows["groups"]): HTMLElement {
  const wide = { colspan: String(COLUMNS.length) };
  const bodies = groups.map(({ status, tone, title, size, rows, hidden, can_repair }, group) => {
    const repair = () => kernel.send("repair_group", { group });
    const isOffered = can_repair && kernel.get("framed");
    const heading = h(
      "th",
      { ...wide, scope: "rowgroup" },
      isOffered && button("Repair…", repair, "bqf-button bqf-for-whole-flow"),
      h("span", `bqf-badge bqf-${tone}`, status),
      title && h("b", {}, title),
      h("span", "bqf-hint", size),
    );
    const label = `Show more (${hidden.toLocaleString("en")} left)`;
    const more = button(label, () => kernel.send("more_flows", { group }), "bqf-link");
    return h(
      "tbody",
      {},
      h("tr", {}, heading),
      ...rows.map((row) => flowRow(kernel, row)),
      hidden > 0 && h("tr", {}, h("td", wide, more)),
    );
  });
  // Only Bunqueue deletes a flow that waits. The empty column stays, under the Repair buttons.
  const expires = groups.some(({ rows }) => rows.some((row) => row.time_left !== null));
  const titles = expires ? COLUMNS : [...COLUMNS.slice(0, -1), ""];
  const head = h("thead", {}, h("tr", {}, ...titles.map((title) => h("th", {}, title))));
  return h("table", "bqf-table", head, ...bodies);
}

function flowRow(kernel: Kernel, row: FlowRow): HTMLElement {
  const link = h("button", { type: "button", class: "bqf-link" }, row.name);
  link.ariaLabel = `${row.name} ${row.id}`.trim(); // Many flows have one name.
  const name = h("span", {}, link, h("span", "bqf-hint", row.id));
  const clock = (kind: string, seconds: number | null) =>
    seconds !== null && h("span", { [`data-${kind}`]: String(seconds) });
  const cells = [name, row.queue, clock("age", row.age), row.jobs, clock("left", row.time_left)];
  const element = h("tr", "bqf-flow", ...cells.map((cell) => h("td", {}, cell)));
  element.addEventListener("click", () => kernel.send("open_flow", { root: row.root }));
  return element;
}
