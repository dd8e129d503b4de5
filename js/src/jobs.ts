// Search, and the list through which a keyboard or a screen reader reaches every job.

import type { Found, GraphNode, JobRow } from "../generated/messages";
import { button, fill, h, setText, textBox, uniqueId } from "./dom";
import type { Kernel } from "./kernel";

const TYPING_MS = 120;
const PROMPT = "Find by id, name, data or error";

export function jobLine(row: JobRow): Node[] {
  return [
    h("b", {}, row.name),
    h("span", "bqf-where", row.where),
    h("span", `bqf-state bqf-${row.tone}`, row.status),
  ];
}

export function jobSearch(kernel: Kernel) {
  const list = h("ul", { id: uniqueId(), role: "listbox", "aria-label": "Jobs", tabindex: "-1" });
  const input = textBox("Find a job", PROMPT);
  Object.assign(input, { role: "combobox", ariaExpanded: "false" });
  input.setAttribute("aria-controls", list.id);
  const range = h("span", { role: "status" });
  const previous = button("Previous", () => turn(-1), "bqf-link");
  const next = button("Next", () => turn(1), "bqf-link");
  previous.tabIndex = next.tabIndex = -1;
  const popup = h("div", { class: "bqf-jobs", hidden: "" }, list);
  popup.append(h("div", "bqf-pager", range, previous, next));

  let page: Found | undefined;
  let group: string | null = null;
  let active = 0;
  let awaited: { request: string; active: number; choose: boolean } | undefined;
  let typing: number | undefined;

  function ask(start: number, firstActive = 0): void {
    clearTimeout(typing);
    typing = undefined;
    awaited = { request: uniqueId(), active: firstActive, choose: false };
    kernel.send("find", { request: awaited.request, text: input.value, start, group });
  }

  function turn(pages: number, firstActive = 0): void {
    const start = page ? page.start + pages * page.page_size : -1;
    if (page && start >= 0 && start < page.total) ask(start, firstActive);
  }

  function highlight(index: number): void {
    active = index;
    [...list.children].forEach((option, n) => {
      option.ariaSelected = String(n === index);
    });
    const option = list.children[index];
    input.setAttribute("aria-activedescendant", option?.id ?? "");
    option?.scrollIntoView({ block: "nearest" });
  }

  function move(step: number): void {
    if (!page || popup.hidden) ask(0);
    else if (page.rows[active + step]) highlight(active + step);
    else turn(step, step < 0 ? page.page_size - 1 : 0);
  }

  function close(): void {
    clearTimeout(typing);
    awaited = typing = undefined;
    popup.hidden = true;
    input.ariaExpanded = "false";
    [group, input.placeholder] = [null, PROMPT];
  }

  function browse({ id, title, badge }: GraphNode): void {
    input.focus();
    [group, input.value, input.placeholder] = [id, "", `Find in ${title} ${badge}`];
    ask(0);
  }

  function choose(row: JobRow | undefined): void {
    if (!row) return;
    kernel.send("show", { key: row.key });
    close();
  }

  function enter(): void {
    if (typing !== undefined || (popup.hidden && !awaited)) ask(0);
    if (awaited) awaited.choose = true;
    else choose(page?.rows[active]);
  }

  kernel.receive("found", (reply) => {
    if (reply.request !== awaited?.request) return;
    const asked = awaited;
    [page, awaited] = [reply, undefined];
    const { rows, start, total } = reply;
    const options = rows.map((row, n) => {
      const place = { "aria-posinset": `${start + n + 1}`, "aria-setsize": `${total}` };
      const option = h("li", { id: `${list.id}-${n}`, role: "option", ...place }, ...jobLine(row));
      option.addEventListener("click", () => choose(row));
      return option;
    });
    fill(list, ...options);
    const [from, to, of] = [start + 1, start + rows.length, total].map((n) =>
      n.toLocaleString("en"),
    );
    setText(range, total ? `${from}–${to} of ${of}` : "No job matches");
    previous.hidden = start === 0;
    next.hidden = start + rows.length >= total;
    popup.hidden = false;
    input.ariaExpanded = "true";
    highlight(asked.active);
    if (asked.choose) choose(rows[asked.active]);
  });

  const keys: Record<string, () => void> = {
    ArrowDown: () => move(1),
    ArrowUp: () => move(-1),
    PageDown: () => turn(1),
    PageUp: () => turn(-1),
    Enter: enter,
    Escape: close,
  };
  input.addEventListener("keydown", (event) => {
    const act = keys[event.key];
    if (!act) return;
    event.preventDefault();
    event.stopPropagation();
    act();
  });
  input.addEventListener("input", () => {
    clearTimeout(typing);
    typing = setTimeout(() => ask(0), TYPING_MS);
  });
  input.addEventListener("click", () => ask(0));
  input.addEventListener("blur", close);
  popup.addEventListener("mousedown", (event) => event.preventDefault());
  kernel.clearOnOpen(input, () => !input.matches(":focus"));
  kernel.onClose(close);
  return { element: h("div", "bqf-search", input, popup), browse };
}
