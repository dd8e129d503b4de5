// Cytoscape draws the links and keeps the viewport. Python has placed every node already.
import cytoscape from "cytoscape";
import type { Graph, GraphNode } from "../generated/messages";
import { Cards } from "./cards";
import { DRAG_PIXELS, h, isRepeatClick, onChange } from "./dom";
import { addElements, stylesheet } from "./elements";
import type { Kernel } from "./kernel";
import {
  around,
  type Box,
  firstView,
  fitted,
  including,
  isInView,
  LEAST_ZOOM,
  type Point,
  type Size,
  shiftWithin,
  type Viewport,
} from "./viewport";

/** How many of a group's cards are brought into view when it opens. */
const OPENED_CARDS = 3;
/** The verdict's buttons are drawn a moment after the graph. */
const SETTLING_MS = 500;
/** These push the graph down when they open. Panning to offset that would hide jobs. */
const TALL_PANELS = ".bqf-remedies .bqf-opens, .bqe-entries";

export class Canvas {
  readonly element = h("div", { class: "bqf-canvas", role: "group", "aria-label": "Flow graph" });
  private readonly cards = new Cards(
    (node, event) => this.activate(node, event),
    (id) => this.reveal([id]),
    (group) => this.browse(group),
  );
  private cy: cytoscape.Core | undefined;
  private graph: Graph | undefined;
  private selected: string | null = null;
  private screen: Size = { width: 0, height: 0 };
  private pressedAt: Point = { x: 0, y: 0 };
  /** Until the user pans, zooms or clicks, a resize restores the first view. */
  private untouched = true;
  private firstViewAt = 0;
  /** How far below the top of the explorer the canvas is, and how much of that no pan offsets. */
  private offset: number | undefined;
  private owed = 0;
  private widthAtOffset = 0;
  private frame: Element | null = null;
  /** What the user asked to see, which may come in a later graph. */
  private awaited: { key: string } | "group" | undefined;
  private readonly sizeObserver = new ResizeObserver(() => this.resize());
  private readonly drawLinks = onChange((_shape: unknown) => {
    const { cy, graph } = this;
    if (!cy || !graph) return;
    cy.elements().remove();
    addElements(cy, graph);
  });

  constructor(
    private readonly kernel: Kernel,
    private readonly browse: (group: GraphNode) => void,
  ) {
    const { element } = this;
    element.addEventListener("wheel", (event) => this.wheel(event), { capture: true });
    // Cytoscape remembers where it is on the page, and cells above it come and go.
    element.addEventListener("pointerenter", () => this.cy?.resize());
    element.addEventListener("pointerdown", (event) => {
      this.pressedAt = { x: event.clientX, y: event.clientY };
      this.untouched = false;
    });
    // Cytoscape keeps a press from moving the focus, and keys would then reach the notebook.
    element.tabIndex = -1;
    element.addEventListener("click", ({ target, detail }) => {
      const card = target instanceof Element ? target.closest("button") : null;
      if (!detail || card?.matches(".bqf-list")) return;
      (card ?? element).focus({ preventScroll: true, focusVisible: false } as FocusOptions);
    });
    this.sizeObserver.observe(element);
    kernel.onClose(() => {
      this.sizeObserver.disconnect();
      this.cy?.destroy();
    });
    kernel.watch(["graph", "selected"], () => this.draw());
    kernel.receive("reveal", (key) => {
      this.awaited = { key };
      this.draw();
    });
  }

  fit(): void {
    this.untouched = false;
    this.cy?.viewport(fitted(this.extent(), this.screen));
  }

  zoomBy(factor: number, centre = { x: this.screen.width / 2, y: this.screen.height / 2 }): void {
    this.untouched = false;
    this.cy?.zoom({ level: this.cy.zoom() * factor, renderedPosition: centre });
  }

  private resize(): void {
    const { clientWidth: width, clientHeight: height } = this.element;
    if (!width || !height) return; // A hidden tab measures nothing.
    if (!this.frame) {
      this.frame = this.element.closest(".bqflow");
      if (this.frame) this.kernel.onResize(this.frame, () => this.keepStill());
    }
    const isWider = width !== this.screen.width;
    this.screen = { width, height };
    this.cy?.resize();
    this.draw();
    const isLost = this.selected !== null && !this.shows(this.selected);
    if (this.untouched && (isWider || isLost || this.isSettling())) this.showFirstView();
  }

  private isSettling(): boolean {
    return this.untouched && performance.now() - this.firstViewAt < SETTLING_MS;
  }

  /** When what stands above the canvas grows or shrinks, the cards stay put on the screen. */
  private keepStill(): void {
    const { top, width, height } = this.element.getBoundingClientRect();
    // At another width the whole page is laid out anew, so there is no place to keep.
    const before = width === this.widthAtOffset ? this.offset : undefined;
    this.widthAtOffset = width;
    const origin = [...(this.frame?.querySelectorAll<HTMLElement>(TALL_PANELS) ?? [])].reduce(
      (sum, part) => sum + part.offsetHeight,
      this.frame?.getBoundingClientRect().top ?? 0,
    );
    this.offset = height ? top - origin : undefined;
    if (before === undefined || this.offset === undefined || this.offset === before) return;
    if (this.isSettling()) return;
    const wanted = this.owed + this.offset - before;
    const anchor = this.mustStayInView();
    const shift = anchor ? shiftWithin(wanted, anchor, this.viewport(), this.screen) : wanted;
    this.cy?.panBy({ x: 0, y: -shift });
    this.owed = wanted - shift;
  }

  /** The selected job, or the whole graph if it fits and the user has not touched it. */
  private mustStayInView(): Box | undefined {
    const whole = this.extent();
    if (this.untouched && isInView(whole, this.viewport(), this.screen)) return whole;
    return this.selected !== null && this.shows(this.selected)
      ? this.box(this.selected)
      : undefined;
  }

  private draw(): void {
    const graph = this.kernel.get("graph");
    if (!graph || !this.element.clientWidth || !this.screen.width) return;
    this.cy ??= this.start(graph);
    const startsAfresh = graph.opened !== this.graph?.opened || graph.folds !== this.graph.folds;
    const { awaited } = this;
    const known = new Set(this.graph?.nodes.map(({ id }) => id));
    const selected = this.kernel.get("selected");
    const isAnotherJob = selected !== this.selected;
    this.selected = selected;
    if (graph !== this.graph) this.replaceGraph(graph);
    this.cards.select(selected);
    this.markPath();
    if (startsAfresh) {
      this.firstViewAt = performance.now();
      this.showFirstView();
    } else if (isAnotherJob && selected !== null) this.bringIntoView(selected, { mustRead: false });
    const asked = graph.nodes.filter(({ id, group }) =>
      awaited === "group" ? !group && !known.has(id) : id === awaited?.key,
    );
    if (asked.length) this.reveal(asked.slice(0, OPENED_CARDS).map(({ id }) => id));
  }

  private reveal(ids: string[]): void {
    this.awaited = undefined;
    this.untouched = false;
    const boxes = ids.flatMap((id) => this.box(id) ?? []);
    for (const box of [around(boxes), ...boxes.slice(0, 1)]) {
      this.cy?.viewport(including(box, this.viewport(), this.screen));
    }
    // Another view of the same explorer must not scroll the page.
    if (!this.frame?.matches(":focus-within")) return;
    for (const id of ids.filter((one) => this.shows(one)).reverse()) this.cards.scrollTo(id);
  }

  private start(graph: Graph): cytoscape.Core {
    const cy = cytoscape({
      container: this.element,
      style: stylesheet(graph.node_size),
      layout: { name: "preset", fit: false },
      minZoom: LEAST_ZOOM,
      maxZoom: 2,
      boxSelectionEnabled: false,
    });
    this.element.append(this.cards.layer);
    cy.on("viewport", () => {
      this.owed = 0;
      const { x, y } = cy.pan();
      const shift = `translate(${Math.round(x)}px, ${Math.round(y)}px)`;
      this.cards.layer.style.transform = `${shift} scale(${cy.zoom()})`;
    });
    // A change of theme hides the page between two frames, which no observer reports. Cytoscape's
    // own timer can measure it just then, and erase the links. Observing anew reports the next size.
    cy.on("resize", () => {
      if (this.element.clientWidth) return;
      this.sizeObserver.unobserve(this.element);
      this.sizeObserver.observe(this.element);
    });
    // On a touch screen cytoscape takes the touch, and no click follows.
    cy.on("tap", "node", ({ target, originalEvent }) => {
      const node = this.node(target.id());
      if (node && originalEvent.type === "touchend") this.choose(node);
    });
    return cy;
  }

  /** A job that was in view stays where it was on the screen, whatever opens above it. */
  private replaceGraph(graph: Graph): void {
    const next = new Map(graph.nodes.map((node) => [node.id, node]));
    const seen = (this.graph?.nodes ?? []).filter(
      ({ id, group }) => !group && next.has(id) && this.shows(id),
    );
    const before = seen[0];
    const after = before && next.get(before.id);
    this.graph = graph;
    this.drawLinks([graph.nodes.map(({ id, x, y }) => [id, x, y]), graph.links]);
    const { zoom } = this.viewport();
    if (before && after) {
      this.cy?.panBy({ x: (before.x - after.x) * zoom, y: (before.y - after.y) * zoom });
    }
    this.cards.draw(graph);
    if (this.selected !== null && !graph.nodes.some(({ id }) => this.shows(id))) {
      this.bringIntoView(this.selected);
    }
  }

  private markPath(): void {
    const above = new Map(this.graph?.nodes.map((node) => [node.id, node.above]));
    const path = new Set<string>();
    for (let id = this.selected; id !== null; id = above.get(id) ?? null) path.add(id);
    this.cy?.edges().forEach((edge) => {
      const target = edge.target().id();
      edge.toggleClass("path", path.has(target) && above.get(target) === edge.source().id());
    });
  }

  private showFirstView(): void {
    this.untouched = true;
    this.cy?.viewport(firstView(this.extent(), this.screen, this.box(this.selected)));
  }

  private bringIntoView(id: string, { mustRead } = { mustRead: true }): void {
    const box = this.box(id);
    if (box && (mustRead || !this.shows(id))) {
      this.cy?.viewport(including(box, this.viewport(), this.screen));
    }
  }

  private activate(node: GraphNode, event: MouseEvent): void {
    const moved = Math.hypot(event.clientX - this.pressedAt.x, event.clientY - this.pressedAt.y);
    const byKeyboard = event.detail === 0;
    if (isRepeatClick(event)) return;
    if (byKeyboard || moved < DRAG_PIXELS) this.choose(node);
  }

  private choose(node: GraphNode): void {
    this.untouched = false;
    this.awaited = node.group ? "group" : undefined;
    if (node.group) this.kernel.send("open_group", { node_id: node.id });
    else this.kernel.send("select", { key: node.id });
  }

  private wheel(event: WheelEvent): void {
    event.stopImmediatePropagation(); // Cytoscape would zoom, where the notebook should scroll.
    if (event.ctrlKey || event.metaKey) {
      event.preventDefault();
      const { left, top } = this.element.getBoundingClientRect();
      const steps = Math.max(-40, Math.min(40, event.deltaY));
      this.zoomBy(Math.exp(-steps / 200), { x: event.clientX - left, y: event.clientY - top });
    } else if (event.shiftKey || Math.abs(event.deltaX) > Math.abs(event.deltaY)) {
      event.preventDefault();
      this.untouched = false;
      this.cy?.panBy({ x: -(event.deltaX || event.deltaY), y: 0 });
    }
  }

  private shows(id: string): boolean {
    const box = this.box(id);
    return box !== undefined && isInView(box, this.viewport(), this.screen);
  }

  private node(id: string | null): GraphNode | undefined {
    return this.graph?.nodes.find((node) => node.id === id);
  }

  private box(id: string | null): Box | undefined {
    const node = this.node(id);
    const [width, height] = this.graph?.node_size ?? [0, 0];
    return node && { x: node.x, y: node.y, width, height };
  }

  private extent(): Box {
    const [width, height] = this.graph?.size ?? [1, 1];
    return { x: 0, y: 0, width, height };
  }

  private viewport(): Viewport {
    return { zoom: this.cy?.zoom() ?? 1, pan: this.cy?.pan() ?? { x: 0, y: 0 } };
  }
}
