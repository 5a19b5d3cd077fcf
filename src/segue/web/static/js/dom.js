// Makes and updates elements. A string only ever becomes a text node, so nothing that an agent says can be markup.

const SVG = "http://www.w3.org/2000/svg";
const SVG_TAGS = new Set(["svg", "path"]);
const drawn = new WeakMap();

/**
 * `h("a.button", { href }, "Open")`. Falsy children are left out, and lists are flattened.
 * @param {string} selector A tag and its classes.
 * @returns {HTMLElement}
 */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const element = SVG_TAGS.has(tag) ? document.createElementNS(SVG, tag) : document.createElement(tag || "div");
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  if (classes.length) element.setAttribute("class", classes.join(" "));
  for (const [name, value] of Object.entries(attributes)) {
    if (value === false || value == null) continue;
    if (name.startsWith("on")) element[name] = value;
    else if (name.startsWith("--")) element.style.setProperty(name, value);
    else element.setAttribute(name, value === true ? "" : value);
  }
  for (const child of nodes(rest)) element.append(child);
  return element;
}

/** Make `parent` show `children`, changing only what differs. So focus, selection and a click under way survive. */
export function render(parent, ...children) {
  const wanted = nodes(children);
  wanted.forEach((node, at) => {
    const old = parent.childNodes[at];
    if (!old) parent.append(node);
    else if (old.nodeName !== node.nodeName) old.replaceWith(node);
    else if (old instanceof Element) update(old, node);
    else if (old.data !== node.data) old.data = node.data;
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

/** As `render`, for items with an `id`. `draw` must depend on the item alone, as only those that changed are drawn. */
export function renderEach(parent, items, draw) {
  const wanted = new Set(items.map((item) => item.id));
  for (const child of [...parent.children]) if (!wanted.has(drawn.get(child).id)) child.remove();
  const kept = new Map([...parent.children].map((child) => [drawn.get(child).id, child]));
  let next = parent.firstChild;
  for (const item of items) {
    const json = JSON.stringify(item);
    const element = kept.get(item.id) ?? draw(item);
    if (kept.has(item.id) && drawn.get(element).json !== json) update(element, draw(item));
    drawn.set(element, { id: item.id, json });
    if (element === next) next = next.nextSibling;
    else parent.insertBefore(element, next);
  }
}

/** Replace all that `parent` shows. */
export function fill(parent, ...children) {
  parent.replaceChildren(...nodes(children));
}

function update(old, node) {
  for (const name of new Set([...old.getAttributeNames(), ...node.getAttributeNames()])) {
    const value = node.getAttribute(name);
    if (value === old.getAttribute(name)) continue;
    if (name === "style")
      old.style.cssText = node.style.cssText; // The content policy forbids the attribute.
    else if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  old.onclick = node.onclick;
  render(old, [...node.childNodes]);
}

function nodes(children) {
  return children
    .flat(Infinity)
    .filter(Boolean)
    .map((child) => (child instanceof Node ? child : new Text(child)));
}

/** Wraps an async function so that calls never overlap. Those made meanwhile share one more run. */
export function serially(work) {
  let running = null;
  let next = null;
  const call = () => {
    if (!running) return (running = work().finally(() => (running = null)));
    const again = () => ((next = null), call());
    return (next ??= running.then(again, again));
  };
  return call;
}
