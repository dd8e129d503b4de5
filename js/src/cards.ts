// Nodes are real buttons over the canvas: their text is sharp, themed and reachable by keyboard.

import type { Graph, GraphNode } from "../generated/messages";
import { fill, h, iconButton } from "./dom";

const DIRECTIONS: Record<string, [number, number]> = {
  ArrowLeft: [-1, 0],
  ArrowRight: [1, 0],
  ArrowUp: [0, -1],
  ArrowDown: [0, 1],
};

interface Card {
  element: HTMLButtonElement;
  node: GraphNode;
  /** Opens the list of a group's jobs. */
  list: HTMLButtonElement | undefined;
}

export class Cards {
  readonly layer = h("div", "bqf-cards");
  private readonly cards = new Map<string, Card>();

  constructor(
    private readonly activate: (node: GraphNode, event: MouseEvent) => void,
    private readonly bringIntoView: (id: string) => void,
    private readonly browse: (group: GraphNode) => void,
  ) {}

  /** The canvas may reach past the edge of the window. */
  scrollTo(id: string): void {
    this.cards.get(id)?.element.scrollIntoView({ block: "nearest" });
  }

  draw({ nodes, node_size: [width, height] }: Graph): void {
    const hadFocus = this.layer.matches(":focus-within");
    const staying = new Set(nodes.map((node) => node.id));
    for (const [id, { element, list }] of this.cards) {
      if (!staying.has(id)) {
        element.remove();
        list?.remove();
        this.cards.delete(id);
      }
    }
    let firstNew: HTMLElement | undefined;
    for (const node of nodes) {
      const known = this.cards.get(node.id);
      if (known && JSON.stringify(known.node) === JSON.stringify(node)) continue;
      const element = known?.element ?? this.create(node.id);
      if (!known) firstNew ??= element;
      const list = known?.list ?? (node.group ? this.createList(node.id) : undefined);
      this.cards.set(node.id, { element, node, list });
      if (list) list.style.cssText = `left:${node.x + width}px;top:${node.y + height}px`;
      element.style.cssText = `left:${node.x}px;top:${node.y}px;width:${width}px;height:${height}px`;
      paint(element, node);
    }
    // A group that was opened has moved on or gone. Its first job takes its place.
    if (hadFocus && !this.layer.querySelector(":focus:not(.bqf-group)")) {
      firstNew?.focus({ preventScroll: true });
    }
  }

  select(selected: string | null): void {
    const entry = selected ?? this.cards.keys().next().value;
    for (const [id, { element, node }] of this.cards) {
      element.ariaPressed = node.group ? null : String(id === selected);
      element.tabIndex = id === entry ? 0 : -1;
    }
  }

  private create(id: string): HTMLButtonElement {
    const element = h("button", { type: "button", "data-id": id });
    element.addEventListener("click", (event) => {
      const card = this.cards.get(id);
      if (card) this.activate(card.node, event);
    });
    element.addEventListener("keydown", (event) => {
      const direction = DIRECTIONS[event.key];
      if (!direction) return;
      event.preventDefault();
      this.neighbour(id, direction)?.element.focus({ preventScroll: true });
    });
    element.addEventListener("focus", () => {
      if (element.matches(":focus-visible")) this.bringIntoView(id);
    });
    return this.layer.appendChild(element);
  }

  private createList(id: string): HTMLButtonElement {
    const element = iconButton("list", "List this group's jobs", () => {
      const card = this.cards.get(id);
      if (card) this.browse(card.node);
    });
    element.classList.add("bqf-list");
    element.dataset.group = id;
    element.tabIndex = -1; // The keyboard has the search box.
    return this.layer.appendChild(element);
  }

  /** The nearest card in that direction. A sideways offset weighs much more than distance. */
  private neighbour(id: string, [dx, dy]: [number, number]): Card | undefined {
    const from = this.cards.get(id)?.node;
    if (!from) return undefined;
    const parent = dx < 0 && from.above !== null ? this.cards.get(from.above) : undefined;
    const ahead = ({ node }: Card) => (node.x - from.x) * dx + (node.y - from.y) * dy;
    const aside = ({ node }: Card) => Math.abs((node.x - from.x) * dy + (node.y - from.y) * dx);
    const cost = (card: Card) => ahead(card) + 4 * aside(card);
    const candidates = [...this.cards.values()].filter((card) => ahead(card) > 0);
    return parent ?? candidates.sort((one, other) => cost(one) - cost(other))[0];
  }
}

function paint(element: HTMLButtonElement, node: GraphNode): void {
  element.className = `bqf-node bqf-${node.tone}${node.group ? " bqf-group" : ""}`;
  element.classList.toggle("bqf-absent", node.absent);
  element.title = node.description + (node.group ? "\nClick to show its jobs" : "");
  element.ariaLabel = [node.highlight, node.description].filter(Boolean).join(": ");
  const parts = node.bar.map(([tone, percent]) => {
    const part = h("i", `bqf-${tone}`);
    part.style.width = `${percent}%`;
    return part;
  });
  fill(
    element,
    h("span", "bqf-title", h("b", {}, node.title), node.badge && h("span", {}, node.badge)),
    h("span", "bqf-subtitle", node.subtitle),
    h("span", "bqf-state", node.status),
    parts.length > 0 && h("span", "bqf-bar", ...parts),
    node.highlight &&
      h("span", `bqf-mark bqf-${node.highlight === "blocker" ? "red" : "grey"}`, node.highlight),
  );
}
