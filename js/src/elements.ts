// The graph in cytoscape's terms.
import type cytoscape from "cytoscape";
import type { Graph, GraphLink } from "../generated/messages";
import type { Point } from "./viewport";

// Both colours stand out from light and dark pages, so the canvas need not know the theme.
const LINE = "#7f8996";
const PATH = "#3f86e0";

export function stylesheet([width, height]: Graph["node_size"]): cytoscape.StylesheetJson {
  return [
    { selector: "core", style: { "active-bg-opacity": 0 } as cytoscape.Css.Core },
    {
      selector: "node",
      style: { width, height, shape: "rectangle", "background-opacity": 0, "overlay-opacity": 0 },
    },
    {
      selector: "edge",
      style: {
        width: 1.25,
        "line-color": LINE,
        "target-arrow-color": LINE,
        "target-arrow-shape": "triangle",
        "arrow-scale": 0.8,
        "curve-style": "straight",
        events: "no",
      },
    },
    { selector: "edge.dependency", style: { "line-style": "dashed", "line-dash-pattern": [5, 3] } },
    {
      selector: "edge.loop",
      style: {
        "curve-style": "bezier",
        "loop-direction": "90deg",
        "loop-sweep": "16deg",
        "control-point-step-size": width / 2,
      },
    },
    {
      selector: "edge.path",
      style: { width: 2, "line-color": PATH, "target-arrow-color": PATH, "z-index": 1 },
    },
  ];
}

export function addElements(cy: cytoscape.Core, graph: Graph): void {
  const [width, height] = graph.node_size;
  cy.add(
    graph.nodes.map(({ id, x, y, title }) => ({
      data: { id, label: title },
      position: { x: x + width / 2, y: y + height / 2 },
      pannable: true,
      grabbable: false,
      selectable: false,
    })),
  );
  for (const link of graph.links) {
    const edge = cy.add({ data: { source: link.source, target: link.target }, classes: link.kind });
    if (link.source !== link.target) {
      edge.style(along(link, edge.source().position(), edge.target().position()));
    } else {
      edge.addClass("loop");
    }
  }
}

/** Cytoscape takes corners as fractions along, and distances from, the line between the ends. */
function along({ points }: GraphLink, source: Point, target: Point): object {
  const [startX, startY] = points[0] ?? [0, 0];
  const [endX, endY] = points.at(-1) ?? [0, 0];
  const ends = {
    "source-endpoint": `${startX - source.x}px ${startY - source.y}px`,
    "target-endpoint": `${endX - target.x}px ${endY - target.y}px`,
  };
  const corners = points.slice(1, -1).map(([x, y]) => ({ x: x - startX, y: y - startY }));
  if (!corners.length) return ends;
  const [dx, dy] = [endX - startX, endY - startY];
  const length = Math.hypot(dx, dy);
  return {
    ...ends,
    "curve-style": "round-segments",
    "edge-distances": "endpoints",
    "segment-radii": 6,
    "segment-weights": corners.map(({ x, y }) => (x * dx + y * dy) / length ** 2),
    "segment-distances": corners.map(({ x, y }) => (y * dx - x * dy) / length),
  };
}
