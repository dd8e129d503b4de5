// Works out pan and zoom. Boxes are in the graph's coordinates, and all else in screen pixels.

export interface Point {
  x: number;
  y: number;
}
export interface Size {
  width: number;
  height: number;
}
export type Box = Point & Size;
export interface Viewport {
  zoom: number;
  pan: Point;
}

/** The smallest text of a card is 12 px, and must start out as at least 11. */
const READABLE_ZOOM = 0.92;
export const LEAST_ZOOM = 0.05;
const MARGIN = 20;

export function fitted(graph: Size, screen: Size, leastZoom = LEAST_ZOOM): Viewport {
  const room = (side: keyof Size) => (screen[side] - 2 * MARGIN) / graph[side];
  const zoom = Math.max(leastZoom, Math.min(1, room("width"), room("height")));
  const centred = (side: keyof Size) => Math.max(MARGIN, (screen[side] - graph[side] * zoom) / 2);
  return { zoom, pan: { x: centred("width"), y: centred("height") } };
}

/** As much of the graph as can be read, with `target` in it. */
export function firstView(graph: Size, screen: Size, target: Box | undefined): Viewport {
  const viewport = fitted(graph, screen, READABLE_ZOOM);
  return target ? including(target, viewport, screen) : viewport;
}

/** The nearest viewport in which the box is whole and readable. */
export function including(box: Box, { zoom, pan }: Viewport, screen: Size): Viewport {
  if (zoom < READABLE_ZOOM) {
    const x = screen.width / 2 - box.x - box.width / 2;
    return { zoom: 1, pan: { x, y: screen.height / 2 - box.y - box.height / 2 } };
  }
  const shifted = (axis: keyof Point, side: keyof Size) => {
    const least = MARGIN - box[axis] * zoom;
    const most = screen[side] - MARGIN - (box[axis] + box[side]) * zoom;
    return Math.max(least, Math.min(most, pan[axis]));
  };
  return { zoom, pan: { x: shifted("x", "width"), y: shifted("y", "height") } };
}

export function around(boxes: Box[]): Box {
  const [x, y] = [Math.min(...boxes.map((box) => box.x)), Math.min(...boxes.map((box) => box.y))];
  const width = Math.max(...boxes.map((box) => box.x + box.width)) - x;
  return { x, y, width, height: Math.max(...boxes.map((box) => box.y + box.height)) - y };
}

/** How much of a shift upwards, or downwards if it is negative, leaves the box in view. */
export function shiftWithin(wanted: number, box: Box, { zoom, pan }: Viewport, screen: Size) {
  const above = box.y * zoom + pan.y;
  const below = screen.height - above - box.height * zoom;
  const room = (gap: number) => Math.max(0, gap - MARGIN / 2);
  return Math.max(-room(below), Math.min(room(above), wanted));
}

export function isInView(box: Box, { zoom, pan }: Viewport, screen: Size): boolean {
  const left = box.x * zoom + pan.x;
  const top = box.y * zoom + pan.y;
  return (
    left >= 0 &&
    top >= 0 &&
    left + box.width * zoom <= screen.width &&
    top + box.height * zoom <= screen.height
  );
}
