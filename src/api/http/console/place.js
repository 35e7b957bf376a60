// Keeps the reader's place when the page changes: the scroll position, and the keyboard's focus.
// A page is empty until its first answer comes, so the browser cannot do that by itself.

/** @type {Map<number, number>} */
const positions = new Map();
/**
 * The entry of the history that is shown, once it has its content.
 * @type {number | null}
 */
let shownEntry = null;

history.scrollRestoration = "manual";

/** @returns {number} */
function currentEntry() {
  if (!history.state) history.replaceState({ entry: Math.random() }, "");
  return history.state.entry;
}

/**
 * Call this before the page is replaced, and call its result when the new one has its content.
 * @param {HTMLElement} main
 */
export function leavePlace(main) {
  if (shownEntry !== null) positions.set(shownEntry, scrollY);
  shownEntry = null;
  const focused = document.activeElement;
  const control = focused instanceof HTMLElement ? focused.dataset.control : undefined;
  const isByKeyboard = focused?.matches(":focus-visible");
  return () => {
    shownEntry = currentEntry();
    const position = positions.get(shownEntry);
    scrollTo(0, position ?? 0);
    const controls = /** @type {NodeListOf<HTMLElement>} */ (
      main.querySelectorAll("[data-control]")
    );
    const same = [...controls].find((it) => it.dataset.control === control);
    if (document.activeElement !== document.body) return;
    same?.focus({ preventScroll: position !== undefined || !isByKeyboard });
  };
}
