import type { AnyModel } from "@anywidget/types";
import type { Events, Messages, State } from "../generated/messages";
import { onChange } from "./dom";
import { Jupyter } from "./jupyter";

const PATIENCE_MS = 2000;

/** One view's connection to Python. Its listeners and timers end with the view. */
export class Kernel {
  /** The kernel's clock minus the browser's, in seconds. */
  private skew = 0;
  private askedAt: number | undefined;
  private readonly watchers: { names: (keyof State)[]; update: () => void }[] = [];
  readonly jupyter: Jupyter;
  /** The kernel was restarted or shut down, so nothing on screen will change again. */
  ended = false;

  constructor(
    private readonly model: AnyModel,
    private readonly state: Partial<State>,
    readonly signal: AbortSignal,
  ) {
    this.jupyter = new Jupyter(model);
    this.jupyter.onKernelEnd(() => {
      this.ended = true;
      for (const { update } of this.watchers) update();
    }, signal);
    this.receive("changes", (changes) => this.take(changes));
    this.receive("answered", (now) => {
      this.askedAt = undefined;
      this.skew = now - Date.now() / 1000;
    });
  }

  get<Name extends keyof State>(name: Name): State[Name] {
    return (this.state[name] ?? null) as State[Name];
  }

  /** Calls `draw` with the first of the values: now, when one changes, and when the kernel ends. */
  watch<Name extends keyof State>(
    names: [Name, ...(keyof State)[]],
    draw: (first: State[Name]) => void,
  ) {
    const update = () => draw(this.get(names[0]));
    this.watchers.push({ names, update });
    update();
  }

  /** Empties a box whenever another flow is opened, unless its text is yet to be used. */
  clearOnOpen(box: HTMLInputElement, isUsed: () => boolean): void {
    const clear = onChange((_opened: unknown) => {
      if (isUsed()) box.value = "";
    });
    this.watch(["graph"], (graph) => clear(graph?.opened));
  }

  send<Type extends keyof Events>(type: Type, ...[fields]: Events[Type]): void {
    if (this.ended) return;
    this.askedAt ??= performance.now();
    this.model.send({ type, ...fields });
  }

  /** Clicks queue up while a cell runs. */
  isSilent(): boolean {
    if (this.ended) return false;
    return this.askedAt !== undefined && performance.now() - this.askedAt > PATIENCE_MS;
  }

  receive<Type extends keyof Messages>(type: Type, handle: (body: Messages[Type]) => void): void {
    this.listen("msg:custom", (message: Pick<Messages, Type>) => {
      if (type in message) handle(message[type]);
    });
  }

  /** The kernel's time, in seconds. */
  now(): number {
    return Date.now() / 1000 + this.skew;
  }

  everySecond(tick: () => void): void {
    const timer = setInterval(tick, 1000);
    this.onClose(() => clearInterval(timer));
  }

  onResize(element: Element, handle: () => void): void {
    const observer = new ResizeObserver(handle);
    observer.observe(element);
    this.onClose(() => observer.disconnect());
  }

  onClose(release: () => void): void {
    this.signal.addEventListener("abort", release);
  }

  /** The whole state comes again whenever a view has drawn, and most of it is as it was. */
  private take(changes: Partial<State>): void {
    const changed = (Object.keys(changes) as (keyof State)[]).filter(
      (name) => JSON.stringify(changes[name]) !== JSON.stringify(this.get(name)),
    );
    Object.assign(this.state, Object.fromEntries(changed.map((name) => [name, changes[name]])));
    for (const { names, update } of this.watchers) {
      if (names.some((name) => changed.includes(name))) update();
    }
  }

  private listen<Argument>(event: string, handle: (argument: Argument) => void): void {
    this.model.on(event, handle);
    this.onClose(() => this.model.off(event, handle));
  }
}
