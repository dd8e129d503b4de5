// Draws the chart that Python worked out, and relays clicks. Text only ever goes in as text.

const LEAST_DRAG = 6;

function element(tag, className, ...content) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...content);
  return made;
}

function button(className, onClick, ...content) {
  const made = element("button", className, ...content);
  made.type = "button";
  made.addEventListener("click", onClick);
  return made;
}

function placed(made, left, width) {
  made.style.left = `${left * 100}%`;
  if (width !== undefined) made.style.width = `${width * 100}%`;
  return made;
}

function mark(kind, style, thickness, label = "") {
  const made = element("span", "bqt-bar", element("span", "bqt-number", label));
  made.dataset.kind = kind;
  made.classList.toggle("bqt-broken", style.broken);
  made.style.color = `var(--bqf-${style.tone})`;
  made.style.height = `${thickness}px`;
  return made;
}

function drawRow(row, styles) {
  const symbol = element("span", "bqt-symbol", row.symbol);
  symbol.style.color = `var(--bqf-${row.tone})`;
  symbol.style.marginLeft = `${row.depth * 12}px`;
  const name = element(
    "div",
    "bqt-name",
    element("span", "bqt-critical", row.critical ? "◆" : ""),
    symbol,
    element("span", "bqt-title", row.title),
    element("span", "bqt-aside", row.aside),
  );
  name.title = row.is_group ? `${row.description}. Click to open.` : row.description;
  const bars = row.bars.map(([kind, left, width, thickness, label, tip]) => {
    const bar = placed(mark(kind, styles[kind], thickness, label), left, width);
    bar.title = tip;
    return bar;
  });
  const track = element("div", "bqt-track", ...bars);
  if (row.note) track.append(element("span", "bqt-aside bqt-note", row.note));
  const made = element("div", "bqt-row", name, track, element("div", "bqt-ran", row.ran));
  made.classList.toggle("bqt-group", row.is_group);
  made.classList.toggle("bqt-on-path", row.critical);
  made.dataset.id = row.id;
  made.setAttribute("role", "option");
  made.setAttribute("aria-label", row.description);
  return made;
}

function drawScale(chart, labelled) {
  const ticks = chart.ticks.map(([place, label]) =>
    placed(element("span", "bqt-tick", labelled ? label : ""), place),
  );
  if (!chart.squeezed) return ticks;
  const [place, label] = chart.squeezed;
  const idle = placed(element("span", "bqt-idle", labelled ? label : ""), place, 1 - place);
  idle.title = "Nothing ran in this time, so it is drawn shorter";
  return [...ticks, idle];
}

function drawLegend(styles) {
  return Object.entries(styles).map(([kind, style]) =>
    element("span", "bqt-key", mark(kind, style, Math.min(style.thickness, 12)), style.words),
  );
}

/** Calls back with the two ends, from 0 to 1, of a drag across the tracks. */
function zoomByDragging(area, plot, onZoom) {
  const band = element("span", "bqt-band");
  let start = null;
  const ends = (event) => {
    const box = plot.getBoundingClientRect();
    const place = (x) => Math.min(Math.max((x - box.left) / box.width, 0), 1);
    return [place(start), place(event.clientX)].sort((a, b) => a - b);
  };
  const stop = () => {
    start = null;
    band.remove();
  };
  area.addEventListener("pointerdown", (event) => {
    start = event.button === 0 && event.target.closest(".bqt-track") ? event.clientX : null;
  });
  area.addEventListener("pointermove", (event) => {
    if (start === null || !event.buttons) return stop();
    if (Math.abs(event.clientX - start) < LEAST_DRAG) return;
    // Capturing also keeps the end of the drag from counting as a click on a row.
    area.setPointerCapture(event.pointerId);
    const [left, right] = ends(event);
    plot.append(placed(band, left, right - left));
  });
  area.addEventListener("pointerup", (event) => {
    if (band.isConnected) onZoom(ends(event));
    stop();
  });
  area.addEventListener("pointercancel", stop);
}

function render({ model, el }) {
  const send = (message) => () => model.send(message);
  const summary = element("p", "bqt-summary");
  const steps = element("div", "bqt-steps");
  const toSelected = button("bqt-button", send({ zoom: "selected" }), "Zoom to selected");
  const toWhole = button("bqt-button", send({ zoom: "whole" }), "Whole flow");
  const fold = button("bqt-button", send({ fold: true }), "Fold");
  const origin = element("span", "bqt-title");
  const corner = element("div", "bqt-name", origin);
  const scale = element("div", "bqt-track");
  const head = element("div", "bqt-head", corner, scale, element("div", "bqt-ran", "ran"));
  const grid = element("div", "bqt-grid");
  const list = element("div", "bqt-list");
  const scroller = element("div", "bqt-scroller", head, element("div", "bqt-body", grid, list));
  const detail = element("p", "bqt-detail");
  const legend = element("div", "bqt-legend");
  const tools = element("div", "bqt-tools", steps, fold, toSelected, toWhole);
  const root = element("div", "bqt", summary, tools, scroller, legend, detail);
  scale.title = "Drag across the chart to zoom";
  list.tabIndex = 0;
  list.setAttribute("role", "listbox");
  list.setAttribute("aria-label", "Jobs over time");
  el.append(root);

  const idPrefix = `bqt-${Math.random().toString(36).slice(2)}`;
  const rows = () => model.get("chart").rows ?? [];
  // Where the keyboard is. Unlike the selection, it can rest on a group.
  let cursor = 0;

  function showCursor(scroll) {
    const selected = model.get("selected");
    for (const [index, row] of [...list.children].entries()) {
      row.setAttribute("aria-selected", row.dataset.id === selected);
      row.classList.toggle("bqt-cursor", index === cursor);
    }
    for (const step of steps.querySelectorAll("button")) {
      step.setAttribute("aria-pressed", step.dataset.id === selected);
    }
    detail.textContent = rows()[cursor]?.description ?? "";
    const row = list.children[cursor];
    if (!row) return;
    list.setAttribute("aria-activedescendant", row.id);
    if (!scroll) return;
    // Not scrollIntoView, which would move the notebook too.
    const lowest = row.offsetTop + row.offsetHeight + head.offsetHeight - scroller.clientHeight;
    scroller.scrollTop = Math.min(Math.max(scroller.scrollTop, lowest), row.offsetTop);
  }

  function follow() {
    const index = rows().findIndex((row) => row.id === model.get("selected"));
    cursor = Math.max(index, 0);
    showCursor(true);
  }

  function drawStep({ key, label, share, tip }) {
    if (key === undefined) return element("span", "bqt-aside", label);
    const made = button("bqt-step", send({ select: key }), label);
    made.append(element("span", "bqt-aside", share));
    made.dataset.id = key;
    made.title = tip;
    return made;
  }

  function draw() {
    const chart = model.get("chart");
    root.classList.toggle("bqt-empty", !chart.rows);
    summary.textContent = chart.summary ?? "Open a flow to see where its time went.";
    if (!chart.rows) return;
    // An opened group moves down, and the cursor stays on the first job that came out of it.
    const cursorId = list.querySelector(".bqt-cursor:not(.bqt-opening)")?.dataset.id;
    const focusedStep = steps.querySelector(":focus")?.dataset.id;
    const chain = chart.steps.flatMap((step) => [
      element("span", "bqt-aside", "›"),
      drawStep(step),
    ]);
    steps.replaceChildren(element("span", "bqt-aside", "◆ Critical path"), ...chain.slice(1));
    [...steps.children].find((step) => focusedStep && step.dataset.id === focusedStep)?.focus();
    toWhole.disabled = !chart.zoomed;
    fold.hidden = !chart.can_fold;
    origin.textContent = chart.origin;
    origin.title = `Times count from ${chart.origin}`;
    scale.replaceChildren(...drawScale(chart, true));
    grid.replaceChildren(...drawScale(chart, false));
    list.replaceChildren(...chart.rows.map((row) => drawRow(row, chart.styles)));
    for (const [index, row] of [...list.children].entries()) row.id = `${idPrefix}-${index}`;
    legend.replaceChildren(...drawLegend(chart.styles));
    const index = chart.rows.findIndex((row) => row.id === cursorId);
    cursor = index >= 0 ? index : Math.min(cursor, chart.rows.length - 1);
    showCursor(false);
  }

  function moveTo(index, open) {
    cursor = Math.min(Math.max(index, 0), rows().length - 1);
    const row = rows()[cursor];
    if (!row.is_group) model.send({ select: row.id });
    else if (open) {
      list.children[cursor].classList.add("bqt-opening");
      model.send({ open: row.id });
    }
    showCursor(true);
  }

  list.addEventListener("click", (event) => {
    const index = [...list.children].indexOf(event.target.closest(".bqt-row"));
    if (index >= 0) moveTo(index, true);
  });
  list.addEventListener("keydown", (event) => {
    const moves = { ArrowUp: cursor - 1, ArrowDown: cursor + 1, Home: 0, End: Infinity };
    const opens = ["Enter", " ", "ArrowRight"].includes(event.key);
    if (!opens && !(event.key in moves)) return;
    event.preventDefault();
    event.stopPropagation();
    moveTo(opens ? cursor : moves[event.key], opens);
  });
  zoomByDragging(scroller, grid, (ends) => model.send({ zoom: ends }));

  // A hidden tab has no height to scroll in, so look for the selection once it has some.
  let visible = false;
  const sizes = new ResizeObserver(() => {
    const was = visible;
    visible = scroller.clientHeight > 0;
    if (visible && !was) follow();
  });
  sizes.observe(scroller);
  // One update can bring a new selection and the rows that hold it, announced in either order.
  const shown = {};
  function update() {
    const [chart, selected] = [model.get("chart"), model.get("selected")];
    if (chart !== shown.chart) draw();
    if (selected !== shown.selected) follow();
    Object.assign(shown, { chart, selected });
  }
  model.on("change:chart", update);
  model.on("change:selected", update);
  update();
  return () => {
    sizes.disconnect();
    model.off("change:chart", update);
    model.off("change:selected", update);
  };
}

export default { render };
