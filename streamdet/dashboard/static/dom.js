// Creates and updates DOM nodes. Strings become text nodes and attribute values only, never markup.

const SVG_TAGS = new Set(["svg", "polyline", "line"]);

const isPresent = (value) => value != null && value !== false;

// element("a.name.small", {href}, ...children). The attributes are optional. Children and attributes that
// are null, undefined or false are skipped.
function element(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag || "div");
  if (classes.length) node.setAttribute("class", classes.join(" "));
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (isPresent(value)) node.setAttribute(name, value);
  }
  node.append(...children.flat(Infinity).filter(isPresent));
  return node;
}

// Makes the children of `node` equal to those of `template` with minimal changes, which preserves focus,
// selection and scroll positions. The content of a [data-plot] element belongs to Plotly.
function patchChildren(node, template) {
  const children = [...template.childNodes];
  while (node.childNodes.length > children.length) node.lastChild.remove();
  children.forEach((child, index) => {
    const current = node.childNodes[index];
    if (!current) {
      node.append(child);
    } else if (current.nodeName !== child.nodeName || current.dataset?.plot !== child.dataset?.plot) {
      current.replaceWith(child);
    } else if (current.nodeType === Node.TEXT_NODE) {
      if (current.data !== child.data) current.data = child.data;
    } else if (!current.dataset.plot) {
      patchAttributes(current, child);
      patchChildren(current, child);
    }
  });
}

function patchAttributes(node, template) {
  for (const name of node.getAttributeNames()) {
    if (!template.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of template.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
}

const renderCard = (title, ...children) => element("section.card", title && element("h2", title), children);
const renderBadge = (color, label) => element(`span.badge.${color}`, label);
const renderName = (name) => element("span.name", name);
const renderLegendItem = (classes, label) => element(`span.legend.small.muted.${classes}`, label);
const renderPlotContainer = (key, label) => element("", { "data-plot": key, role: "img", "aria-label": label });

function renderChoice(label, address, isSelected = false) {
  return element("a.choice", { href: formatAddress(address), "aria-current": isSelected }, label);
}

function renderNotes(notes) {
  const renderNote = (note) =>
    note.split(/`(thaw|accept)`/).map((part, index) => (index % 2 ? element("code", `streamdet ${part}`) : part));
  return notes.length > 0 && element("ul", notes.map((note) => element("li", renderNote(note))));
}

function renderProperties(properties, selector = "dl") {
  const renderEntry = ([name, value]) => element("", element("dt", name), element("dd", value));
  return element(selector, Object.entries(properties).map(renderEntry));
}

// `offsetKey` is the address parameter that holds the index of the page's first item.
function renderPager({ total, offset, limit }, address, offsetKey) {
  if (total <= limit) return null;
  const renderLink = (label, newOffset) => renderChoice(label, { ...address, [offsetKey]: Math.max(newOffset, 0) });
  const range = `${formatInteger(offset + 1)} to ${formatInteger(Math.min(offset + limit, total))} of ${formatInteger(total)}`;
  return element(
    ".row.pager",
    element("span.muted.small", range),
    element("span.push-right"),
    offset > 0 && renderLink("Previous", offset - limit),
    offset + limit < total && renderLink("Next", offset + limit),
  );
}
