import type { Line } from "../generated/messages";
import { button, h, onChange, redraw, setText, spanWords } from "./dom";
import type { Kernel } from "./kernel";

const SEVERITY_TONES: Record<string, string> = { error: "red", warning: "amber" };
const LAST_MINUTES = 10 * 60;

export function banner(kernel: Kernel): HTMLElement {
  const status = h("span", "bqf-status");
  const headline = h("div", { class: "bqf-headline", role: "status" });
  const remedy = h("div", "bqf-remedy");
  const counts = h("span");
  const expiry = h("span", "bqf-expiry");
  const causes = foldedLines(kernel, "bqf-causes", "explorer.flow.why().blockers");
  const show = button("Show", () => {
    const key = kernel.get("banner")?.blockers[0]?.key;
    if (key) kernel.send("show", { key });
  });
  const words = h("div", "bqf-words", headline, remedy, h("div", "bqf-tally", counts, expiry));
  words.append(causes.element);
  const element = h("section", { "aria-label": "Verdict" }, status, words, show);

  const drawExpiry = () => {
    const due = kernel.get("banner")?.expiry;
    expiry.hidden = !due;
    if (!due) return;
    const left = due.seconds - (due.read_at === null ? 0 : kernel.now() - due.read_at);
    expiry.title = due.note;
    expiry.classList.toggle("bqf-urgent", due.read_at !== null && left < LAST_MINUTES);
    setText(expiry, expiryWords(due.what, left, due.read_at === null));
  };
  kernel.watch(["banner"], (state) => {
    element.hidden = !state;
    if (!state) return;
    element.className = `bqf-banner bqf-${state.tone}`;
    setText(status, state.status.toUpperCase());
    setText(headline, state.headline);
    setText(remedy, state.remedy_has_button && kernel.get("framed") ? "" : state.remedy);
    setText(counts, state.counts + (state.incomplete ? " · incomplete: see the findings" : ""));
    show.hidden = !state.blockers[0]?.key;
    const others = state.blockers.length - 1 + state.more_blockers;
    const title = `${others.toLocaleString("en")} more ${others === 1 ? "blocker" : "blockers"}`;
    causes.draw([title, "", state.blockers.slice(1), state.more_blockers]);
    drawExpiry();
  });
  kernel.everySecond(drawExpiry);
  return element;
}

function expiryWords(what: string, left: number, recorded: boolean): string {
  if (left <= 0) return `${what} ${recorded ? "was" : "is"} past its time to be deleted`;
  if (recorded) return `${what} had ${spanWords(left)} left before the broker would delete it`;
  const seconds = left >= 60 && left < LAST_MINUTES ? ` ${Math.floor(left % 60)} s` : "";
  return `the broker deletes ${what} in ${spanWords(left)}${seconds}`;
}

export function findings(kernel: Kernel): HTMLElement {
  const { element, draw } = foldedLines(kernel, "bqf-findings", "explorer.flow.findings");
  const openIf = onChange((serious: boolean) => element.toggleAttribute("open", serious));
  kernel.watch(["banner"], (state) => {
    const [found, more] = [state?.findings ?? [], state?.more_findings ?? 0];
    const codes = [...new Set(found.map((finding) => finding.code))].join(", ");
    draw([`Findings (${(found.length + more).toLocaleString("en")})`, codes, found, more]);
    openIf(Boolean(state?.incomplete) || found.some(({ severity }) => severity === "error"));
  });
  return element;
}

/** `whole` is the Python that gives the lines that were not sent too. */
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

function line(kernel: Kernel, { code, severity, message, key }: Line): HTMLElement {
  const label = severity ? `${severity}: ${code}` : code;
  return h(
    "li",
    {},
    h("span", `bqf-badge bqf-${SEVERITY_TONES[severity] ?? "grey"}`, label),
    h("span", {}, message),
    key !== null && button("Show", () => kernel.send("show", { key }), "bqf-link"),
  );
}
