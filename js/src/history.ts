// What a history adds: a slider through a flow's versions, and a chart of its recent runs.
import type { RunBar, VersionMarker } from "../generated/messages";
import { button, fill, h, onChange, redraw, setText } from "./dom";
import type { Kernel } from "./kernel";

export function versions(kernel: Kernel): HTMLElement {
  const slider = h("input", { type: "range", min: "0", "aria-label": "Version" });
  const track = h("span", "bqp-stops");
  const [status, words] = [h("span"), h("span", "bqp-when")];
  const describe = () => {
    const markers = kernel.get("versions")?.markers ?? [];
    const [index, marker] = [slider.valueAsNumber, markers[slider.valueAsNumber]];
    if (!marker) return;
    status.className = `bqf-badge bqf-${marker.tone}`;
    setText(status, marker.status);
    setText(words, `Version ${index + 1} of ${markers.length} · ${marker.time}`);
    slider.ariaValueText = `${words.textContent}, ${marker.status}`;
    earlier.ariaDisabled = String(index === 0);
    later.ariaDisabled = String(index === markers.length - 1);
  };
  const moveBy = (steps: number) => {
    slider.valueAsNumber += steps;
    describe();
    kernel.send("version", { index: slider.valueAsNumber });
  };
  const earlier = button("Earlier", () => moveBy(-1));
  const later = button("Later", () => moveBy(1));
  slider.addEventListener("input", () => moveBy(0));
  const element = h(
    "section",
    { class: "bqp-versions", "aria-label": "Versions" },
    h("b", {}, "History"),
    earlier,
    h("span", "bqp-slider", track, slider),
    later,
    words,
    h("span", "bqp-status", status),
  );
  const drawMarkers = onChange((markers: VersionMarker[]) => {
    slider.max = String(markers.length - 1);
    slider.disabled = markers.length < 2;
    fill(track, ...markers.map(({ tone }) => h("span", `bqf-${tone}`)));
  });
  kernel.watch(["versions"], (state) => {
    element.hidden = !state;
    if (!state) return;
    drawMarkers(state.markers);
    // An answer may be to an earlier part of the same drag.
    if (!slider.matches(":active")) slider.valueAsNumber = state.index;
    describe();
  });
  return element;
}

export function runs(kernel: Kernel): HTMLElement {
  const [bars, scale, summary] = [h("span", "bqp-bars"), h("span", "bqf-muted"), h("p")];
  const title = h("span", "bqp-title", h("b", {}, "Recent runs"), scale);
  const element = h("div", { class: "bqp-runs", role: "group" }, title, bars, summary);
  element.ariaLabel = "Recent runs";
  const drawBar = ({ run, height, tone, words, is_open }: RunBar) => {
    const fillOf = h("span", `bqf-${tone}`);
    fillOf.style.height = `${height * 100}%`;
    const bar = button(fillOf, () => kernel.send("open_run", { run }), "bqp-run");
    bar.title = bar.ariaLabel = words;
    bar.ariaCurrent = String(is_open);
    return bar;
  };
  const drawBars = onChange((all: RunBar[]) => redraw(bars, ...all.map(drawBar)));
  kernel.watch(["runs"], (state) => {
    element.hidden = !state;
    if (!state) return;
    drawBars(state.bars);
    setText(scale, `Tallest bar: ${state.tallest}`);
    setText(summary, state.summary);
    summary.className = state.is_slower ? "bqp-slower bqf-amber" : "bqf-muted";
  });
  return element;
}
