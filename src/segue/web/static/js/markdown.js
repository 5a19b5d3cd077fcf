// Draws the tree that the server makes of Markdown. Its elements have no attributes, so they can only be read.

import { h } from "./dom.js";

const TAGS = /^(div|span|p|h[1-6]|ul|ol|li|blockquote|pre|code|em|strong|s|hr|br|table|thead|tbody|tr|th|td)$/;

export function markdown(tree) {
  return h(".prose", element(tree));
}

function element(node) {
  if (typeof node === "string") return node;
  const [tag, ...inside] = node;
  return h(TAGS.test(tag) ? tag : "span", inside.map(element));
}
