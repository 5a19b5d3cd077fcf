// A list of any length. It fetches and draws only the rows that are in sight, and a margin around them.

import { h, renderEach, serially } from "./dom.js";

const MARGIN = 24;

export class List {
  /** Whether it keeps its end in sight as it grows. Scrolling to the end or away from it decides. */
  following = false;
  #options;
  #page = { start: 0, total: 0, rows: [] };
  #cursor = 0;
  #top = 0;
  #sheet = h(".sheet", { role: "none" });

  /**
   * @param {object} options
   * @param {number} options.height Of every row, in pixels.
   * @param {(start: number | "end", count: number) => Promise<object>} options.load Gives `start`, `total` and `rows`.
   * @param {(row: object) => HTMLElement} options.draw It is called again only if the row has changed.
   * @param {(row: object, event: Event) => void} options.open For a click, or Enter.
   * @param {Record<string, (row: object) => void>} [options.keys] What other keys do.
   * @param {boolean} [options.grows] Whether rows are added at its end.
   */
  constructor(options) {
    this.#options = options;
    const attributes = { role: options.role, "aria-label": options.label, tabindex: 0, "--row": `${options.height}px` };
    this.element = h(".list", { ...attributes, onkeydown: (event) => this.#press(event) }, this.#sheet);
    this.element.setAttribute("aria-activedescendant", "cursor");
    this.element.onclick = (event) => this.#click(event);
    this.element.onscroll = () => this.#scrolled();
    new ResizeObserver(() => this.#resized()).observe(this.element);
  }

  refresh = serially(async () => {
    const { load, height } = this.#options;
    const count = Math.ceil((this.element.clientHeight || innerHeight) / height) + (this.following ? 1 : 2 * MARGIN);
    const page = await load(this.following ? "end" : Math.max(0, this.#inSight()[0] - MARGIN), count);
    const grew = page.total !== this.#page.total;
    // A server that is still reading the run has too low a total, and believing it would lose the place.
    this.#page = { ...page, total: Math.max(page.total, page.loading ? this.#page.total : 0) };
    this.#draw();
    if (this.following && grew) this.#toEnd();
  });

  /** For when its rows are about to be others. */
  rewind() {
    this.following = false;
    this.#cursor = this.#top = this.element.scrollTop = 0;
  }

  #toEnd() {
    this.element.scrollTop = this.element.scrollHeight;
    this.#top = this.element.scrollTop;
  }

  #scrolled() {
    const { scrollTop, scrollHeight, clientHeight } = this.element;
    if (scrollTop === this.#top) return; // It was our own doing.
    this.#top = scrollTop;
    this.following = Boolean(this.#options.grows) && scrollHeight - scrollTop - clientHeight < 2;
    this.#cover();
  }

  #resized() {
    if (this.following) this.#toEnd();
    this.#cover();
  }

  #cover() {
    const [first, last] = this.#inSight();
    const { start, total, rows } = this.#page;
    const spare = this.following ? 0 : MARGIN / 2;
    const covered = start <= Math.max(0, first - spare) && start + rows.length >= Math.min(total, last + spare);
    if (!covered) this.refresh().catch(() => {}); // The page's next refresh reports it.
  }

  #inSight() {
    const { scrollTop, clientHeight } = this.element;
    return [scrollTop, scrollTop + clientHeight].map((pixels) => Math.floor(pixels / this.#options.height));
  }

  #draw() {
    const { height, draw } = this.#options;
    const { start, total, rows } = this.#page;
    this.#sheet.style.height = `${total * height}px`;
    this.#sheet.style.paddingTop = `${start * height}px`;
    renderEach(this.#sheet, rows, draw);
    this.#sheet.querySelector("#cursor")?.removeAttribute("id");
    this.#sheet.children[this.#cursor - start]?.setAttribute("id", "cursor");
  }

  #click(event) {
    const at = [...this.#sheet.children].findIndex((element) => element.contains(event.target));
    if (at < 0 || event.ctrlKey || event.metaKey) return;
    this.#cursor = this.#page.start + at;
    this.#options.open(this.#page.rows[at], event);
  }

  #press(event) {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const { height, open, keys } = this.#options;
    const { start, total, rows } = this.#page;
    const screen = Math.floor(this.element.clientHeight / height);
    const moves = {
      ArrowDown: 1,
      j: 1,
      ArrowUp: -1,
      k: -1,
      PageDown: screen,
      PageUp: -screen,
      End: total,
      Home: -total,
    };
    const action = event.key === "Enter" ? open : keys?.[event.key];
    if (event.key in moves) this.#moveTo(this.#cursor + moves[event.key]);
    else if (action && rows[this.#cursor - start]) action(rows[this.#cursor - start], event);
    else return;
    event.preventDefault();
  }

  #moveTo(index) {
    const { scrollTop, clientHeight } = this.element;
    const { height } = this.#options;
    this.#cursor = Math.max(0, Math.min(index, this.#page.total - 1));
    const top = this.#cursor * height;
    this.element.scrollTop = Math.min(top, Math.max(scrollTop, top + height - clientHeight));
    this.#draw();
  }
}
