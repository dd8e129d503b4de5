import type { Inspector, JobRow, Section } from "../generated/messages";
import { button, type Child, copyButton, h } from "./dom";
import { factors } from "./factors";
import { jobLine } from "./jobs";
import type { Kernel } from "./kernel";

const LOG = "[data-section=Logs] pre";

function isAtEnd({ scrollTop, clientHeight, scrollHeight }: Element): boolean {
  return scrollTop + clientHeight >= scrollHeight - 2;
}

export function inspector(kernel: Kernel): HTMLElement {
  const element = h("section", { class: "bqf-inspector", "aria-label": "Selected job" });
  // What the user opened or closed stays so from job to job.
  const chosen = new Map<string, boolean>();
  // Parts that did not change stay, with their scroll position and selected text.
  let parts = new Map<string, HTMLElement>();
  let shown: string | undefined;

  const common = factors(kernel, (key) => kernel.send("show", { key }));
  kernel.watch(["factors"], (state) => common.draw(state?.problem ? null : state));
  kernel.watch(["inspector"], (job) => {
    const before = parts;
    parts = new Map();
    const part = (content: unknown, create: () => HTMLElement) => {
      const identity = JSON.stringify(content);
      parts.set(identity, before.get(identity) ?? create());
    };
    const oldLog = element.querySelector(LOG);
    const isReadingBack = oldLog && job?.key === shown && !isAtEnd(oldLog);
    const place = isReadingBack ? oldLog.scrollTop : Number.MAX_SAFE_INTEGER;
    if (job) {
      const { key, name, state, subtitle, recorded, error, why, advice } = job;
      part([key, name, state, subtitle], () => header(job));
      if (recorded) part({ recorded }, () => h("div", "bqf-recorded", recorded));
      if (error) part({ error }, () => h("div", "bqf-note bqf-red bqf-failure", error));
      part("common", () => common.element);
      if (advice?.steps.length) {
        part([advice.title, advice.steps], () => list(advice.title, advice.steps, true, chosen));
      }
      if (why) part(why, () => reasons(why, chosen));
      for (const one of job.sections) part(one, () => section(kernel, one, chosen));
      if (advice?.next_time.length) {
        part(advice.next_time, () => list("Next time", advice.next_time, false, chosen));
      }
    }
    for (const [identity, old] of before) if (!parts.has(identity)) old.remove();
    [...parts.values()].forEach((child, index) => {
      const present = element.children[index] ?? null;
      if (present !== child) element.insertBefore(child, present);
    });
    const log = element.querySelector(LOG);
    if (log !== oldLog) log?.scrollTo(0, Math.min(place, log.scrollHeight));
    if (job?.key !== shown) element.scrollTo(0, 0);
    shown = job?.key;
  });
  return element;
}

function header({ key, name, state, tone, subtitle }: Inspector): HTMLElement {
  return h(
    "header",
    {},
    h("b", "bqf-name", name),
    h("span", `bqf-badge bqf-${tone}`, state),
    h("span", "bqf-muted", subtitle),
    copyButton("copy", "Copy the job's key", () => key),
  );
}

function reasons(why: NonNullable<Inspector["why"]>, chosen: Map<string, boolean>): HTMLElement {
  const { title, cause, evidence } = why;
  return foldable(
    { title, hint: "", open: true },
    chosen,
    cause && h("p", "bqf-cause", cause),
    evidence.length > 0 && bullets(evidence),
  );
}

function list(title: string, texts: string[], open: boolean, chosen: Map<string, boolean>) {
  return foldable({ title, hint: "", open }, chosen, bullets(texts));
}

function bullets(texts: string[]): HTMLElement {
  return h("ul", {}, ...texts.map((text) => h("li", {}, text)));
}

function section(kernel: Kernel, content: Section, chosen: Map<string, boolean>): HTMLElement {
  const { note, code, facts, jobs } = content;
  const cells = facts.flatMap(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]);
  const show = ({ key }: JobRow) => kernel.send("show", { key });
  return foldable(
    content,
    chosen,
    cells.length > 0 && h("dl", "bqf-facts", ...cells),
    code && h("pre", { class: "bqf-code", tabindex: "0" }, code),
    ...jobs.map((row) => button(jobLine(row), () => show(row), "bqf-job")),
    note && h("p", "bqf-muted", note),
  );
}

function foldable(
  { title, hint, open }: Pick<Section, "title" | "hint" | "open">,
  chosen: Map<string, boolean>,
  ...content: Child[]
): HTMLElement {
  const summary = h("summary", {}, h("b", {}, title), h("span", "bqf-hint", hint));
  const element = h("details", { "data-section": title }, summary, ...content);
  element.open = chosen.get(title) ?? open;
  summary.addEventListener("click", () => chosen.set(title, !element.open));
  return element;
}
