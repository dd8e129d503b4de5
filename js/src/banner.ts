import type { Expiry, Line } from "../generated/messages";
import { button, h, onChange, redraw, setText, spanWords } from "./dom";
import type { Kernel } from "./kernel";

/** The findings that qualify a verdict, and so are shown beside it. */
const CAVEATS = [
  "no-worker-ahead",
  "backlog-growing",
  "presumed-done",
  "remove-on-fail",
  "failure-deleted",
  "add-dropped",
  "added-again",
  "drops-adds",
  "vanished",
];
const MOST_CAVEATS = 2;
const LAST_MINUTES = 10 * 60;
/** Live reads the flow every few seconds, but its time-out may be long. */
const SILENT_SECONDS = 15;

export function banner(kernel: Kernel): HTMLElement {
  const status = h("span", "bqf-status");
  const headline = h("div", { class: "bqf-headline", role: "status" });
  const doubt = h("div", "bqf-outdated");
  const recorded = h("div", "bqf-recorded");
  const detail = h("div", "bqf-detail");
  const hint = h("div", "bqf-first-step");
  const caveats = h("ul", "bqf-lines bqf-caveats");
  const drawCaveats = onChange((lines: Line[]) => {
    caveats.hidden = !lines.length;
    redraw(caveats, ...lines.map((one) => line(kernel, one)));
  });
  const counts = h("span");
  const expiry = h("span", "bqf-expiry");
  const causes = foldedLines(kernel, "bqf-causes", "explorer.flow.why().blockers");
  const show = button("Show job", () => {
    const key = kernel.get("banner")?.blockers[0]?.key;
    if (key) kernel.send("show", { key });
  });
  const tally = h("div", "bqf-tally", counts, expiry);
  const words = h(
    "div",
    "bqf-words",
    recorded,
    doubt,
    headline,
    detail,
    hint,
    caveats,
    tally,
    causes.element,
  );
  const element = h("section", { "aria-label": "Verdict" }, status, words, show);

  const drawDoubt = () => {
    const state = kernel.get("banner");
    const { on, connection, checked_at } = kernel.get("live");
    const age = kernel.now() - (checked_at ?? kernel.now());
    const following = on && connection === "connected" && !kernel.get("work").label;
    const silent = following && age > SILENT_SECONDS;
    const isPast = kernel.get("toolbar").recorded || state?.recorded;
    const unread = kernel.ended && !isPast && "The explorer has stopped reading this flow.";
    const why = state?.outdated || unread || (silent ? "The broker is not answering." : "");
    setText(doubt, why && `${why} This is how the flow was ${spanWords(age)} ago.`);
    element.className = `bqf-banner bqf-${why ? "grey" : state?.tone}`;
  };
  // The banner's text changes as a flow runs or its versions change. What is below must not jump.
  const releaseHeight = () => words.style.removeProperty("min-height");
  const releaseHeightOn = onChange((_situation: unknown) => releaseHeight());
  causes.element.addEventListener("toggle", releaseHeight);
  kernel.onResize(element, () => holdHeight());
  const holdHeight = () => {
    const stepping = Boolean(kernel.get("versions"));
    const on = stepping || (kernel.get("live").on && kernel.get("banner")?.status === "running");
    const look = stepping || element.className;
    const situation = [on, kernel.get("graph")?.opened, look, element.clientWidth];
    requestAnimationFrame(() => {
      releaseHeightOn(situation);
      if (on) words.style.minHeight = `${words.getBoundingClientRect().height}px`;
    });
  };
  const drawExpiry = () => {
    const due = kernel.get("banner")?.expiry;
    expiry.hidden = !due;
    if (!due) return;
    const left = due.seconds - (due.read_at === null ? 0 : kernel.now() - due.read_at);
    expiry.title = due.note;
    expiry.classList.toggle("bqf-urgent", due.read_at !== null && left < LAST_MINUTES);
    setText(expiry, expiryWords(due, left, due.read_at === null));
  };
  kernel.watch(["banner"], (state) => {
    element.hidden = !state;
    if (!state) return;
    setText(status, state.status.toUpperCase());
    setText(recorded, state.recorded);
    setText(headline, state.headline);
    setText(detail, state.detail);
    setText(hint, state.hint_is_a_button && !kernel.ended ? "" : state.hint);
    const unread = state.incomplete ? " · part of the flow could not be read" : "";
    setText(counts, `${state.flow && `Flow of ${state.flow}: `}${state.counts}${unread}`);
    // The headline of a flow that is done tells of its deleted failures.
    const isSaid = (code: string) => code === "failure-deleted" && state.status === "done";
    const shown = state.findings.filter(({ code }) => CAVEATS.includes(code) && !isSaid(code));
    drawCaveats(shown.slice(0, MOST_CAVEATS));
    show.hidden = !state.blockers[0]?.key;
    const others = state.blockers.length - 1 + state.more_blockers;
    const title = others === 1 ? "The other blocker" : "The other blockers";
    causes.draw([title, "", state.blockers.slice(1), state.more_blockers]);
    drawExpiry();
  });
  kernel.watch(["banner", "live"], () => {
    drawDoubt();
    holdHeight();
  });
  kernel.everySecond(drawExpiry);
  kernel.everySecond(drawDoubt);
  return element;
}

function expiryWords({ broker, what }: Expiry, left: number, recorded: boolean): string {
  const when = left > 0 ? `in ${spanWords(left)}` : "at any moment";
  return `${broker} ${recorded ? "was due to delete" : "deletes"} ${what} ${when}`;
}

export function findings(kernel: Kernel): HTMLElement {
  const { element, draw } = foldedLines(kernel, "bqf-findings", "explorer.flow.findings");
  const openIf = onChange((serious: boolean) => element.toggleAttribute("open", serious));
  kernel.watch(["banner"], (state) => {
    const [found, more] = [state?.findings ?? [], state?.more_findings ?? 0];
    draw([state?.findings_count ?? "", found[0]?.message ?? "", found, more]);
    openIf(Boolean(state?.incomplete) || found.some(({ tone }) => tone === "red"));
  });
  return element;
}

/** `whole` is a Python expression for the full list, of which only a part was sent. */
function foldedLines(kernel: Kernel, classes: string, whole: string) {
  const [summary, list] = [h("summary"), h("ul", "bqf-lines")];
  const element = h("details", classes, summary, list);
  const draw = onChange(([title, hint, lines, more]: [string, string, Line[], number]) => {
    element.hidden = !lines.length;
    redraw(summary, title, hint && h("span", "bqf-hint", hint));
    const rest = more > 0 && h("li", "bqf-muted", `The rest are in ${whole}.`);
    redraw(list, ...lines.map((one) => line(kernel, one)), rest);
  });
  return { element, draw };
}

function line(kernel: Kernel, { code, label, tone, message, key }: Line): HTMLElement {
  return h(
    "li",
    {},
    h("span", { class: `bqf-badge bqf-${tone}`, title: code }, label),
    h("span", {}, message),
    key !== null && button("Show", () => kernel.send("show", { key }), "bqf-link"),
  );
}
