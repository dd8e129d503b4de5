import type { Kernel } from "./kernel";

const CHECK_TICKS = 10;

/** Asks now and then while the list can be seen. Python decides whether a scan is due. */
export function askWhileSeen(kernel: Kernel, list: HTMLElement, ask: () => void): void {
  let ticks = 0;
  kernel.everySecond(() => {
    // Not while a row is about to be chosen, since a new list may have another in its place.
    const isInUse = list.matches(":hover, :focus-within");
    const isSeen = !document.hidden && list.checkVisibility();
    if (++ticks % CHECK_TICKS === 0 && isSeen && !isInUse && !kernel.isSilent()) ask();
  });
}
