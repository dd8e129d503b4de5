// Cytoscape draws the links and keeps the viewport. Python has placed every node already.
import cytoscape from "cytoscape";
import type { Graph, GraphNode } from "../generated/messages";
import { Cards } from "./cards";
import { DRAG_PIXELS, h, onChange } from "./dom";
import { addElements, stylesheet } from "./elements";
import type { Kernel } from "./kernel";
import {
  type Box,
  firstView,
  fitted,
  including,
  isInView,
  LEAST_ZOOM,
  type Point,
  type Size,
  type Viewport,
} from "./viewport";

export class Canvas {
  readonly element = h("div", { class: "bqf-canvas", role: "group", "aria-label": "Flow graph" });
  private readonly cards = new Cards(
    (node, event) => this.activate(node, event),
    (id) => this.bringIntoView(id),
  );
  private cy: cytoscape.Core | undefined;
  private graph: Graph | undefined;
  private selected: string | null = null;
  private screen: Size = { width: 0, height: 0 };
  private pressedAt: Point = { x: 0, y: 0 };
  /** Until the user pans, zooms or clicks, a resize restores the first view. */
  private untouched = true;
  private readonly drawLinks = onChange((_shape: unknown) => {
    const { cy, graph } = this;
    if (!cy || !graph) return;
    cy.elements().remove();
    addElements(cy, graph);
  });

  constructor(private readonly kernel: Kernel) {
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
      if (!detail) return;
      const card = target instanceof Element ? target.closest("button") : null;
      (card ?? element).focus({ preventScroll: true, focusVisible: false } as FocusOptions);
    });
    kernel.onResize(element, () => this.resize());
    kernel.onClose(() => this.cy?.destroy());
    kernel.watch(["graph", "selected"], () => this.draw());
    kernel.receive("reveal", (key) => this.bringIntoView(key));
  }

  fit(): void {
    this.untouched = false;
    this.cy?.viewport(fitted(this.extent(), this.screen));
  }

  zoomBy(factor: number, around = { x: this.screen.width / 2, y: this.screen.height / 2 }): void {
    this.untouched = false;
    this.cy?.zoom({ level: this.cy.zoom() * factor, renderedPosition: around });
  }

  private resize(): void {
    const { clientWidth: width, clientHeight: height } = this.element;
    if (!width || !height) return; // A hidden tab measures nothing.
    const changed = width !== this.screen.width || height !== this.screen.height;
    this.screen = { width, height };
    this.cy?.resize();
    this.draw();
    if (changed && this.untouched) this.showFirstView();
  }

  private draw(): void {
    const graph = this.kernel.get("graph");
    if (!graph || !this.element.clientWidth || !this.screen.width) return;
    this.cy ??= this.start(graph);
    const isAnotherFlow = graph.opened !== this.graph?.opened;
    const selected = this.kernel.get("selected");
    const isAnotherJob = selected !== this.selected;
    this.selected = selected;
    if (graph !== this.graph) this.replaceGraph(graph);
    this.cards.select(selected);
    this.markPath();
    if (isAnotherFlow) this.showFirstView();
    else if (isAnotherJob && selected !== null) this.bringIntoView(selected, { mustRead: false });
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
      const { x, y } = cy.pan();
      const shift = `translate(${Math.round(x)}px, ${Math.round(y)}px)`;
      this.cards.layer.style.transform = `${shift} scale(${cy.zoom()})`;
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
    if (byKeyboard || moved < DRAG_PIXELS) this.choose(node);
  }

  private choose(node: GraphNode): void {
    this.untouched = false;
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

  private extent(): Size {
    const [width, height] = this.graph?.size ?? [1, 1];
    return { width, height };
  }

  private viewport(): Viewport {
    return { zoom: this.cy?.zoom() ?? 1, pan: this.cy?.pan() ?? { x: 0, y: 0 } };
  }
}
