// Strings become text nodes or attribute values here, and never markup.

export type Child = Node | string | false | null | undefined;

/** A press that moves less than this is a click. */
export const DRAG_PIXELS = 5;

const ICONS = {
  back: "M10 3 5 8l5 5",
  forward: "m6 3 5 5-5 5",
  refresh: "M13 8a5 5 0 1 1-1.6-3.7M12 1.5v3.2H8.8",
  link: "m6.5 9.5 3-3M7.5 4.5l1-1a2.8 2.8 0 0 1 4 4l-1 1M8.5 11.5l-1 1a2.8 2.8 0 0 1-4-4l1-1",
  plus: "M8 3.5v9M3.5 8h9",
  minus: "M3.5 8h9",
  close: "m4 4 8 8M12 4l-8 8",
  list: "M3 4.5h10M3 8h10M3 11.5h10",
  copy: "M5.5 5.5h8v8h-8zM10.5 3V2.5h-8v8H3",
};
type Icon = keyof typeof ICONS;

export function h<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  attributes: string | Record<string, string> = {},
  ...children: Child[]
): HTMLElementTagNameMap[Tag] {
  const element = document.createElement(tag);
  const pairs = typeof attributes === "string" ? { class: attributes } : attributes;
  for (const [name, value] of Object.entries(pairs)) element.setAttribute(name, value);
  fill(element, ...children);
  return element;
}

export function fill(element: Element, ...children: Child[]): void {
  element.replaceChildren(...children.filter((child): child is Node | string => Boolean(child)));
}

/** As `fill`, but a control that is drawn again keeps the keyboard's focus. */
export function redraw(element: Element, ...children: Child[]): void {
  const controls = () => [...element.querySelectorAll<HTMLElement>("button, summary, [tabindex]")];
  const focused = controls().findIndex((control) => control.matches(":focus"));
  fill(element, ...children);
  controls()[focused]?.focus({ preventScroll: true });
}

/** Leaves an unchanged text alone, so that it stays selected and is not announced again. */
export function setText(element: Element, text: string): void {
  if (element.textContent !== text) element.textContent = text;
}

/** Calls `draw` only with a value that differs from the last. */
export function onChange<Value>(draw: (value: Value) => void): (value: Value) => void {
  let last: string | undefined;
  return (value) => {
    const next = JSON.stringify(value);
    if (next !== last) draw(value);
    last = next;
  };
}

/** The second click of a double click, which would act on whatever the first one put there. */
export function isRepeatClick(event: MouseEvent): boolean {
  return event.detail > 1;
}

export function textBox(label: string, placeholder = label): HTMLInputElement {
  const plain = { type: "text", spellcheck: "false", autocomplete: "off" };
  return h("input", { ...plain, placeholder, "aria-label": label });
}

export function button(label: Child | Child[], click: () => void, classes = "bqf-button") {
  const element = h("button", { type: "button", class: classes }, ...[label].flat());
  element.addEventListener("click", click);
  return element;
}

export function iconButton(icon: Icon, label: string, click: () => void): HTMLButtonElement {
  const namespace = "http://www.w3.org/2000/svg";
  const picture = document.createElementNS(namespace, "svg");
  picture.setAttribute("viewBox", "0 0 16 16");
  picture.appendChild(document.createElementNS(namespace, "path")).setAttribute("d", ICONS[icon]);
  const element = button(picture, click, "bqf-button bqf-icon");
  element.title = element.ariaLabel = label;
  return element;
}

export function copyButton(icon: Icon, label: string, text: () => string): HTMLButtonElement {
  const element = iconButton(icon, label, async () => {
    try {
      await navigator.clipboard.writeText(text());
      element.animate({ color: ["var(--bqf-green)", "var(--bqf-green)"], scale: [1.25, 1] }, 700);
    } catch {
      // Pages that are not served securely have no clipboard.
      prompt(label, text());
    }
  });
  return element;
}

export function spanWords(seconds: number): string {
  if (seconds < 60) return `${Math.max(0, Math.floor(seconds))} s`;
  const minutes = Math.floor(seconds / 60);
  if (minutes < 10) return `${minutes} min ${Math.floor(seconds % 60)} s`;
  if (minutes >= 48 * 60) return `${Math.floor(minutes / 24 / 60)} days`;
  return minutes < 60 ? `${minutes} min` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

export function uniqueId(): string {
  return `bqf-${crypto.getRandomValues(new Uint32Array(2)).join("-")}`;
}
