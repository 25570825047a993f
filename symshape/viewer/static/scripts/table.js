// The table of tensors: a tree of scopes, or the results of a search. Only the visible rows exist.

import { byId, element, fill, refill } from "./dom.js";
import {
  bytesText,
  clippedName,
  formulaList,
  plainText,
  plural,
  shapeFormula,
  shapeNow,
  shortName,
} from "./format.js";

const SPARE_ROWS = 4; // drawn beyond each end of the view
const FIRST_ROWS = 36; // Scopes start unfolded as long as the table has no more rows than this.

const isGroup = (item) => typeof item === "object";

/** Give each group the number of its tensors, and the last of them. */
function measure(group) {
  const groups = group.items.filter(isGroup);
  groups.forEach(measure);
  group.count = groups.reduce((sum, { count }) => sum + count, group.items.length - groups.length);
  const last = group.items.at(-1);
  group.last = isGroup(last) ? last.last : last;
}

/** The groups that lead to a tensor, outermost first, or null if it is not among these items. */
function pathTo(items, tensor) {
  if (items.includes(tensor)) return [];
  for (const group of items.filter(isGroup)) {
    const rest = pathTo(group.items, tensor);
    if (rest) return [group, ...rest];
  }
  return null;
}

export class Table {
  #box = byId("table");
  #unfolded = new Set();
  #results = null; // the tensors that a search has found
  #rows = []; // `{item, parent, depth}` for each row, whether it is drawn or not
  #drawn = []; // `{tensor, now, bytes}` for each drawn row that shows a shape
  #cursor = 0; // the row that the keyboard is on
  #chosen = null;
  #now = null;

  constructor(model, choose) {
    this.model = model;
    this.choose = choose;
    model.outline.forEach(measure);
    this.#unfoldAtStart();
    this.#list();
    this.#box.addEventListener("scroll", () => this.#draw());
    this.#box.addEventListener("keydown", (event) => this.#onKey(event));
    new ResizeObserver(() => this.#draw()).observe(this.#box);
  }

  /** Show the values at these sizes. `results` are the tensors to list, or null for the tree. */
  show(now, results) {
    this.#now = now;
    if (results === null && this.#results === null && this.#drawn.length > 0) {
      this.#showValues();
      return;
    }
    this.#results = results;
    this.#list();
    this.#draw();
  }

  scrollToStart() {
    this.#cursor = this.#box.scrollTop = 0;
  }

  /** Mark a tensor as chosen. With `reveal`, unfold its scopes and scroll to it. */
  mark(tensor, reveal) {
    this.#chosen = tensor;
    if (reveal && this.#rows[this.#cursor]?.item !== tensor) {
      if (this.#results === null) {
        pathTo(this.model.outline, tensor)?.forEach((group) => this.#unfolded.add(group));
        this.#list();
      }
      const row = this.#rows.findIndex(({ item }) => item === tensor);
      if (row >= 0) this.#centre(row);
    }
    this.#draw();
  }

  /** Unfold the sections, and then scopes level by level. Repeats and constants stay folded. */
  #unfoldAtStart() {
    const sections = this.model.outline.filter(({ name }) => name !== "Constants");
    sections.forEach((section) => this.#unfolded.add(section));
    let count = sections.reduce((sum, { items }) => sum + items.length, 0);
    const waiting = sections.flatMap(({ items }) => items.filter(isGroup));
    const onlyChildren = sections.flatMap(({ items }) => (items.length === 1 ? items : []));
    for (const group of waiting) {
      const inner = group.items.filter(isGroup);
      const isWanted = (inner.length > 0 && !group.repeats) || onlyChildren.includes(group);
      if (!isWanted || count + group.items.length > FIRST_ROWS) continue;
      this.#unfolded.add(group);
      count += group.items.length;
      waiting.push(...inner);
    }
  }

  #list() {
    const rows = (this.#rows = []);
    const add = (item, parent) => {
      const row = { item, parent, depth: parent ? parent.depth + 1 : 0 };
      rows.push(row);
      if (this.#unfolded.has(item)) item.items.forEach((inner) => add(inner, row));
    };
    (this.#results ?? this.model.outline).forEach((item) => add(item, null));
    this.#cursor = Math.max(0, Math.min(this.#cursor, rows.length - 1));
    byId("rows").style.setProperty("--count", rows.length);
  }

  get #rowHeight() {
    return parseFloat(getComputedStyle(this.#box).getPropertyValue("--row-height"));
  }

  #draw() {
    const { scrollTop, clientHeight } = this.#box;
    const height = this.#rowHeight;
    const first = Math.max(0, Math.floor(scrollTop / height) - SPARE_ROWS);
    const end = Math.ceil((scrollTop + clientHeight) / height) + SPARE_ROWS;
    this.#drawn = [];
    const rows = this.#rows.slice(first, end).map((row, i) => this.#rowElement(row, first + i));
    fill(byId("rows"), rows.length > 0 ? rows : element("p.hint", {}, "No tensor matches."));
    this.#box.setAttribute("aria-activedescendant", `row-${this.#cursor}`);
    this.#showScopes(this.#rows[Math.floor(scrollTop / height)]);
    this.#showValues();
  }

  /** Name the scopes around the top row, whose own rows have scrolled out of sight. */
  #showScopes(row) {
    const names = [];
    for (let outer = row?.parent; outer?.parent; outer = outer.parent) {
      if (outer.item.name && !outer.item.repeats) names.unshift(outer.item.name);
    }
    fill(byId("scopes"), names.length > 0 && clippedName(names.join(" › ")));
  }

  #rowElement({ item, depth }, index) {
    const isUnfolded = this.#unfolded.has(item);
    const attributes = {
      id: `row-${index}`,
      role: "treeitem",
      "aria-level": depth + 1,
      "aria-expanded": isGroup(item) && `${isUnfolded}`,
      "aria-selected": !isGroup(item) && `${item === this.#chosen}`,
      onclick: () => {
        this.#activate(index);
        // In a narrow window the details are below the table.
        if (!isGroup(item)) byId("details").scrollIntoView({ block: "nearest" });
      },
    };
    const row = element("div.row", attributes);
    row.classList.toggle("cursor", index === this.#cursor);
    row.style.cssText = `--index: ${index}; --depth: ${depth}`;
    if (isGroup(item)) row.classList.add(depth === 0 ? "section" : item.name ? "scope" : "run");
    fill(row, isGroup(item) ? this.#groupCells(item, depth) : this.#tensorCells(item, depth));
    return row;
  }

  /** A folded scope shows its last tensor, which is usually its result. A run shows its first. */
  #groupCells(group, depth) {
    const tensor = group.name ? group.last : group.items[0];
    const title = group.name || `${shortName(this.model.tensors.names[tensor])}, …`;
    const badge = group.repeats && element("span.badge", {}, group.repeats);
    return [
      element("span.name", { title }, element("span", {}, title), badge),
      element("span.operator", {}, plural(group.count, "tensor")),
      depth > 0 && !this.#unfolded.has(group) && this.#shapeCells(tensor, false),
    ];
  }

  #tensorCells(tensor, depth) {
    const [name, operator] = [this.model.tensors.names[tensor], this.model.operatorOf(tensor)];
    const shown = depth > 1 ? element("span", {}, shortName(name)) : clippedName(name);
    return [
      element("span.name", { title: name }, shown),
      element("span.operator", { title: operator }, operator),
      this.#shapeCells(tensor, true),
    ];
  }

  #shapeCells(tensor, isOwnRow) {
    const type = this.model.typeOf(tensor);
    const formula = shapeFormula(this.model, type);
    const whose = isOwnRow ? "" : `${this.model.tensors.names[tensor]}: `;
    const title = `${whose}${type.dtype} ${plainText(formula)}`;
    const cells = { tensor, now: element("span.now"), bytes: isOwnRow && element("span.bytes") };
    this.#drawn.push(cells);
    const holdsSizes = isOwnRow && type.elements.length > 0;
    const held = holdsSizes && element("i", {}, " holds ", formulaList(this.model, type.elements));
    return [element("span.formula", { title }, formula, held), cells.now, cells.bytes];
  }

  #showValues() {
    for (const { tensor, now, bytes } of this.#now ? this.#drawn : []) {
      const type = this.model.typeOf(tensor);
      const count = this.#now.bytesOf(type);
      refill(now, shapeNow(this.#now, type));
      if (bytes) refill(bytes, count !== null && bytesText(count));
    }
  }

  #activate(index) {
    const { item } = this.#rows[index];
    this.#cursor = index;
    if (isGroup(item)) {
      if (!this.#unfolded.delete(item)) this.#unfolded.add(item);
      this.#list();
      this.#draw();
    } else {
      this.choose(item);
    }
  }

  /** Move to a row. If it is out of sight, it comes to the middle. */
  #centre(index) {
    const before = this.#box.scrollTop;
    this.#moveTo(index);
    if (this.#box.scrollTop === before) return;
    this.#box.scrollTop = (index + 0.5) * this.#rowHeight - this.#box.clientHeight / 2;
  }

  #moveTo(index) {
    const [box, height] = [this.#box, this.#rowHeight];
    this.#cursor = Math.max(0, Math.min(index, this.#rows.length - 1));
    const top = this.#cursor * height;
    box.scrollTop = Math.min(top, Math.max(box.scrollTop, top + height - box.clientHeight));
  }

  #onKey(event) {
    const cursor = this.#cursor;
    if (this.#rows.length === 0 || event.altKey || event.ctrlKey || event.metaKey) return;
    const { item, parent } = this.#rows[cursor];
    const isUnfolded = this.#unfolded.has(item);
    const page = Math.floor(this.#box.clientHeight / this.#rowHeight);
    const targets = new Map([
      ["ArrowDown", cursor + 1],
      ["ArrowUp", cursor - 1],
      ["ArrowRight", isUnfolded ? cursor + 1 : cursor],
      ["ArrowLeft", parent ? this.#rows.indexOf(parent) : cursor],
      ["PageDown", cursor + page],
      ["PageUp", cursor - page],
      ["Home", 0],
      ["End", this.#rows.length],
    ]);
    const toggles = isGroup(item) && event.key === (isUnfolded ? "ArrowLeft" : "ArrowRight");
    if (toggles || event.key === "Enter" || event.key === " ") {
      this.#activate(cursor);
    } else if (targets.has(event.key)) {
      this.#moveTo(targets.get(event.key));
      this.#draw();
    } else {
      return;
    }
    event.preventDefault();
  }
}
