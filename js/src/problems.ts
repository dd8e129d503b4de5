// The overview's list of problems, and the panel of the problem that is open.

import type { Failures, Members, OpenProblem, ProblemRow } from "../generated/messages";
import { button, h, onChange, redraw } from "./dom";
import { factors } from "./factors";
import type { Kernel } from "./kernel";

const COLUMNS = ["Problem", "Queue", "Jobs", "Since", "Failures"];

export function problemTable(kernel: Kernel, rows: ProblemRow[]): HTMLElement {
  const titles = rows.some((row) => row.bars.length) ? COLUMNS : [...COLUMNS.slice(0, -1), ""];
  const table = h(
    "table",
    "bqf-table bqo-problems",
    h("thead", {}, h("tr", {}, ...titles.map((title) => h("th", {}, title)))),
    h("tbody", {}, ...rows.map((row) => problemRow(kernel, row))),
  );
  table.addEventListener("keydown", (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!step) return;
    event.preventDefault();
    const titles = [...table.querySelectorAll<HTMLElement>(".bqo-title")];
    const next = titles[titles.indexOf(event.target as HTMLElement) + step];
    next?.focus();
    next?.click();
  });
  return table;
}

function problemRow(kernel: Kernel, row: ProblemRow): HTMLElement {
  const title = h("button", { type: "button", class: "bqo-title", title: row.title }, row.title);
  const chart = row.bars.length > 0 && h("span", "bqo-bars", ...row.bars.map((one) => bar(one)));
  const element = h(
    "tr",
    { class: `bqo-problem bqf-${row.tone}`, "data-opens": row.id },
    h("td", {}, h("span", "bqo-line", h("span", "bqf-badge", row.label), title)),
    h("td", { title: row.queue }, row.queue),
    h("td", {}, row.jobs),
    h("td", {}, row.since),
    h("td", {}, h("span", "bqo-line", chart, h("span", row.ongoing ? "bqf-state" : "", row.last))),
  );
  element.addEventListener("click", () => kernel.send("open_problem", { problem: row.id }));
  return element;
}

function bar(height: number, words = ""): HTMLElement {
  const fill = height > 0 && h("i");
  if (fill) fill.style.height = `${height * 100}%`;
  return h("span", words ? { title: words } : {}, fill);
}

export function openProblem(kernel: Kernel): HTMLElement {
  const element = h("aside", { "aria-label": "Details" });
  const toTop = onChange((_id: string) => element.scrollTo(0, 0));
  const common = factors(kernel, (key) => kernel.send("open_job", { key, select: true }));
  const drawProblem = onChange((problem: OpenProblem | null) => {
    element.hidden = !problem;
    if (!problem) return redraw(element);
    const { id, steps, evidence } = problem;
    const repair = () => kernel.send("repair_problem", { problem: id });
    element.className = `bqo-open bqf-${problem.tone}`;
    redraw(
      element,
      h(
        "header",
        {},
        h("b", {}, problem.title),
        problem.can_repair && button("Repair…", repair, "bqf-button bqf-for-whole-flow"),
      ),
      h("p", "bqf-muted", problem.size),
      problem.detail && h("p", {}, problem.detail),
      steps.length > 0 && bullets(steps, "bqo-steps"),
      common.element,
      problem.failures && failureChart(problem.failures),
      ...problem.members.map((members) => memberList(kernel, members)),
      problem.note && h("p", "bqf-muted", problem.note),
      evidence.length > 0 && h("section", {}, h("b", {}, "Evidence"), bullets(evidence)),
    );
    toTop(id);
  });
  kernel.watch(["overview", "factors"], (overview) => {
    const [problem, latest] = [overview?.opened ?? null, kernel.get("factors")];
    const own = problem && latest?.problem === problem.id ? latest : null;
    drawProblem(problem && own?.steps.length ? { ...problem, steps: own.steps } : problem);
    common.draw(own);
  });
  return element;
}

function bullets(lines: string[], classes = ""): HTMLElement {
  return h("ul", `bqo-bullets ${classes}`, ...lines.map((line) => h("li", {}, line)));
}

function failureChart({ bars, start, end, scale }: Failures): HTMLElement {
  const about = {
    class: "bqo-bars",
    role: "img",
    "aria-label": `From ${start} to ${end}, ${scale}`,
  };
  return h(
    "section",
    "bqo-chart",
    h("b", {}, "Failures"),
    h("span", "bqf-hint", scale),
    h("span", about, ...bars.map(([height, words]) => bar(height, words))),
    h("span", "bqo-axis bqf-muted", h("span", {}, start), h("span", {}, end)),
  );
}

function memberList(kernel: Kernel, { title, rows, hidden }: Members): HTMLElement {
  const label = `Show more (${hidden.toLocaleString("en")} left)`;
  const items = rows.map(({ key, kind, name, id, aside }) => {
    const open = () => {
      if (kind === "scheduler") kernel.send("open_scheduler", { key });
      else kernel.send("open_job", { key, select: kind === "job" });
    };
    const link = button(name, open, "bqf-link");
    link.ariaLabel = `${name} ${id}`.trim(); // Many jobs have one name.
    const which = h("span", { title: id }, id);
    return h("li", "bqo-line bqf-muted", link, which, h("span", {}, aside));
  });
  return h(
    "section",
    "bqo-members",
    h("b", {}, title),
    h("ul", {}, ...items),
    hidden > 0 && button(label, () => kernel.send("more_members"), "bqf-link"),
  );
}
