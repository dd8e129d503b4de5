import type { Toolbar, Work } from "../generated/messages";
import {
  button,
  copyButton,
  fill,
  h,
  iconButton,
  onChange,
  setText,
  spanWords,
  textBox,
  uniqueId,
} from "./dom";
import type { Kernel } from "./kernel";
import { markdownCopy, savedPicture } from "./sharing";

const ENDED = "The kernel was restarted or shut down. Run this cell again to go on.";

export function toolbar(kernel: Kernel): HTMLElement {
  const back = iconButton("back", "Back", () => kernel.send("back"));
  const forward = iconButton("forward", "Forward", () => kernel.send("forward"));
  const refresh = iconButton("refresh", "Refresh", () => {
    const tool = kernel.get("tool");
    kernel.send(tool === "overview" ? "read_overview" : tool === "flows" ? "scan" : "refresh");
  });
  const link = copyButton("link", "Copy the link to this view", () => kernel.get("toolbar").link);
  const { copy, byHand } = markdownCopy(kernel);
  const ended = h("div", { role: "alert" });
  const live = liveSwitch(kernel);
  const source = h("span", "bqf-source");
  const work = progress(() => kernel.send("cancel"));

  const drawSource = onChange(([address, kind, access, recorded, file, offline]: string[]) =>
    fill(
      source,
      recorded && h("span", "bqf-badge bqf-violet", `Recording of ${recorded}`),
      file && investigationBadge(file, Boolean(offline)),
      h("span", { class: "bqf-address", title: `${kind} at ${address}` }, address),
      access && h("span", `bqf-badge bqf-${access === "writable" ? "amber" : "grey"}`, access),
    ),
  );
  kernel.watch(["toolbar", "work"], (state) => {
    back.disabled = !state.can_back || kernel.ended;
    forward.disabled = !state.can_forward || kernel.ended;
    refresh.disabled = kernel.ended;
    ended.hidden = !kernel.ended;
    ended.className = kernel.ended ? "bqf-warning bqf-ended" : "";
    setText(ended, kernel.ended ? ENDED : "");
    link.disabled = !state.root;
    refresh.hidden = Boolean(state.recorded) || state.offline;
    live.hidden = refresh.hidden || Boolean(kernel.get("work").label) || !state.root;
    const { source: address, kind, access, recorded, investigation, offline } = state;
    drawSource([address, kind, access, recorded, investigation, offline ? "offline" : ""]);
    work.draw(kernel.get("work"));
  });
  const silent = h("span", { class: "bqf-badge bqf-amber", hidden: "" }, "waiting for the kernel");
  silent.title =
    "Clicks take effect when the running cell ends. After a restart, run this cell again.";
  const drawSilence = () => {
    silent.hidden = !kernel.isSilent();
  };
  kernel.everySecond(drawSilence);
  kernel.receive("answered", drawSilence);
  const steps = h("span", "bqf-steps", back, forward, refresh, link, copy);
  const rest = [source, ended, savedPicture(kernel), byHand];
  return h("div", "bqf-toolbar", idBox(kernel), steps, live, work.element, silent, ...rest);
}

function investigationBadge(file: string, offline: boolean): HTMLElement {
  const title = offline
    ? `No broker is connected. Everything here is read from ${file}.`
    : `What you open or change is saved in ${file}.`;
  return h("span", { class: "bqf-badge bqf-violet", title }, offline ? "no broker" : "● recording");
}

function idBox(kernel: Kernel): HTMLElement {
  const recent = h("datalist", { id: uniqueId() });
  const input = textBox("Job id or dashboard link");
  input.setAttribute("list", recent.id);
  let sent = "";
  const open = () => {
    sent = input.value;
    if (input.value.trim()) kernel.send("open", { text: input.value });
  };
  input.addEventListener("keydown", (event) => event.key === "Enter" && open());
  // Choosing a recent root fires an input event that does not come from typing.
  input.addEventListener("input", (event) => {
    const typing = (event as InputEvent).inputType;
    if (!typing || typing === "insertReplacementText") open();
  });
  const drawRecent = onChange((roots: Toolbar["recent"]) =>
    fill(recent, ...roots.map(({ root, name }) => h("option", { value: root }, name))),
  );
  // Left empty once a flow opens, since the browser offers only the roots that match the text.
  kernel.clearOnOpen(input, () => input.value === sent);
  kernel.watch(["toolbar"], (state) => {
    input.placeholder = state.can_search ? "Job id, link or search text" : "Job id or link";
    drawRecent(state.recent);
  });
  return h("span", "bqf-open", input, recent, button("Open", open));
}

function liveSwitch(kernel: Kernel): HTMLElement {
  const toggle = button(
    "Live",
    () => kernel.send("live", { on: !kernel.get("live").on }),
    "bqf-switch",
  );
  toggle.role = "switch";
  const age = h("span", "bqf-age");
  const draw = () => {
    const { connection, checked_at } = kernel.get("live");
    const on = kernel.get("live").on && !kernel.ended;
    toggle.disabled = kernel.ended;
    const ago = checked_at === null ? "" : `read ${spanWords(kernel.now() - checked_at)} ago`;
    const trouble = { connecting: "connecting, ", connected: "", lost: "connection lost, " };
    toggle.ariaChecked = String(on);
    age.classList.toggle("bqf-lost", on && connection === "lost");
    setText(age, (on ? trouble[connection] : "") + ago);
  };
  kernel.watch(["live"], draw);
  kernel.everySecond(draw);
  return h("span", "bqf-live", toggle, age);
}

export function progress(cancel: () => void) {
  const words = h("span", { class: "bqf-busy", role: "status" });
  const bar = h("progress", { "aria-label": "Progress" });
  const element = h("span", "bqf-progress", words, bar, button("Cancel", cancel));
  const draw = ({ label, fraction }: Work) => {
    element.hidden = !label;
    bar.hidden = fraction === null;
    bar.value = fraction ?? 0;
    setText(words, label);
  };
  return { element, draw };
}

export function notice(kernel: Kernel): HTMLElement {
  const words = h("span", { role: "alert" });
  const dismiss = iconButton("close", "Dismiss", () => kernel.send("dismiss"));
  const element = h("div", "bqf-notice", words, dismiss);
  kernel.watch(["work"], ({ error }) => {
    element.hidden = !error;
    setText(words, error);
  });
  return element;
}

export function tabs(kernel: Kernel): HTMLElement {
  const buttons = kernel.get("tabs").map(([tool, title]) => {
    const tab = button(title, () => kernel.send("tool", { tool }), "bqf-tab");
    tab.role = "tab";
    kernel.watch(["tool"], (chosen) => {
      tab.ariaSelected = String(tool === chosen);
      tab.tabIndex = tool === chosen ? 0 : -1;
    });
    return tab;
  });
  const element = h("div", { class: "bqf-tabs", role: "tablist" }, ...buttons);
  element.addEventListener("keydown", (event) => {
    const index = buttons.indexOf(event.target as HTMLButtonElement);
    const place = { ArrowRight: index + 1, ArrowLeft: index - 1, Home: 0, End: -1 }[event.key];
    if (place === undefined) return;
    event.preventDefault();
    const next = buttons.at(place % buttons.length);
    next?.focus();
    next?.click();
  });
  return element;
}
