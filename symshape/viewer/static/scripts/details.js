// The chosen tensor: its shape, its neighbours as a graph, and where each of its dims comes from.

import { button, byId, element, fill, refill } from "./dom.js";
import {
  bytesText,
  clippedName,
  formulaList,
  plainText,
  shapeFormula,
  shapeNow,
  valueList,
  wrappingName,
} from "./format.js";
import { originsOf } from "./origins.js";
import { definitionsIn } from "./verdict.js";

const NEIGHBOURS = 4; // shown on each side at first, and how many more a click adds

export class Details {
  #box = byId("details");
  #tensor = null;
  #limit = NEIGHBOURS;
  #live = []; // `[element, now => children]` for each part that follows the sizes
  #now = null;

  constructor(model, choose) {
    this.model = model;
    this.choose = choose;
    this.#box.addEventListener("keydown", (event) => this.#onKey(event));
  }

  show(now) {
    this.#now = now;
    for (const [part, contents] of this.#live) refill(part, contents(now));
  }

  select(tensor) {
    this.#tensor = tensor;
    this.#limit = NEIGHBOURS;
    this.#draw();
  }

  #draw() {
    const hadFocus = this.#box.contains(document.activeElement);
    this.#live = [];
    if (this.#tensor === null) {
      fill(this.#box, element("p.hint", {}, "Choose a tensor to see where its dims come from."));
      return;
    }
    const parts = element("div", {}, this.#summary(), this.#graph(), this.#origins());
    const formulas = [...parts.querySelectorAll("code")].map((code) => code.textContent);
    const definitions = definitionsIn(this.model, formulas.join(" "));
    fill(this.#box, parts, definitions.length > 0 && [element("h2", {}, "Where"), definitions]);
    this.show(this.#now);
    if (hadFocus) this.#box.querySelector(".card.chosen").focus();
  }

  #following(selector, contents) {
    const part = element(selector);
    this.#live.push([part, contents]);
    return part;
  }

  #summary() {
    const { model } = this;
    const type = model.typeOf(this.#tensor);
    const node = model.tensors.nodes[this.#tensor];
    const { sides, elements } = type;
    const condition = sides.length === 1 && model.values[sides[0].condition];
    const size = (now) => (now.bytesOf(type) === null ? "" : `, ${bytesText(now.bytesOf(type))}`);
    const held = (now) => now.isLegal && [" = ", valueList(now, elements)];
    const facts = [
      ["Formula", element("code", {}, shapeFormula(model, type))],
      ["Now", this.#following("span.now", (now) => shapeNow(now, type))],
      ["Type", [type.dtype, this.#following("span", size)]],
      sides.length > 0 &&
        elements.length > 0 && [
          "Holds",
          [element("code", {}, formulaList(model, elements)), this.#following("span.now", held)],
        ],
      condition && condition.text !== "True" && ["Exists if", element("code", {}, condition.text)],
      model.nodes.labels[node] && ["Node", wrappingName(model.nodes.labels[node])],
      ...(model.notes.get(node) ?? []).map((note) => ["Note", note]),
    ];
    const entries = facts
      .filter(Boolean)
      .map(([term, value]) => [element("dt", {}, term), element("dd", {}, value)]);
    const name = wrappingName(model.tensors.names[this.#tensor]);
    return [element("h3", {}, name), element("dl", {}, entries)];
  }

  /** From the top: what its node reads, that node, the tensor, and what its readers make. */
  #graph() {
    const { model } = this;
    const tensor = this.#tensor;
    const node = model.tensors.nodes[tensor];
    const made = model.readers[tensor].flatMap((reader) => model.made[reader]);
    const operator = (t) =>
      element("span.node", { title: model.operatorOf(t) }, model.operatorOf(t));
    const source = (input) => this.#card(input);
    const result = (output) => [operator(output), this.#card(output)];
    const graph = element(
      "div.graph",
      {},
      this.#branches("ul.sources", "Inputs of its node", model.nodes.inputs[node] ?? [], source),
      node !== null && element("div.maker", {}, operator(tensor)),
      this.#card(tensor),
      this.#branches("ul.results", "Results of its readers", made, result),
    );
    return [element("h2", {}, "Neighbourhood"), graph];
  }

  #branches(selector, label, tensors, contents) {
    const showMore = () => {
      this.#limit *= NEIGHBOURS;
      this.#draw();
    };
    const items = tensors.slice(0, this.#limit).map(contents);
    const rest = tensors.length - items.length;
    if (rest > 0) items.push(button(".link", showMore, `${rest} more`));
    const branches = items.map((item) => element("li", {}, item));
    return items.length > 0 && element(selector, { "aria-label": label }, branches);
  }

  #card(tensor) {
    const { model } = this;
    const [type, name] = [model.typeOf(tensor), model.tensors.names[tensor]];
    const card = button(
      tensor === this.#tensor ? ".card.chosen" : ".card",
      () => this.choose(tensor),
      clippedName(name),
      this.#following("span.now", (now) =>
        now.isLegal ? shapeNow(now, type) : shapeFormula(model, type),
      ),
    );
    card.title = `${name}\n${type.dtype} ${plainText(shapeFormula(model, type))}`;
    return card;
  }

  #origins() {
    const { model } = this;
    const { sides } = model.typeOf(this.#tensor);
    const axes = sides.flatMap(({ dims }) => (dims ?? []).map((dim, axis) => [dim, axis]));
    const items = axes.map(([dim, axis]) =>
      element(
        "li",
        {},
        element("span.axis", { title: `Axis ${axis}` }, `${axis}`),
        element("div", {}, dim === null ? "It differs between trips." : this.#story(dim)),
      ),
    );
    const title = element("h2", {}, "Where each dim comes from");
    return items.length > 0 && [title, element("ol.origins", {}, items)];
  }

  #story(dim) {
    const { model } = this;
    if (!model.varies(dim)) return [element("code", {}, model.values[dim].text), " is fixed"];
    const { links, isCut } = originsOf(model, this.#tensor, dim);
    const lines = links.map(({ tensor, formula, isNew }) => {
      const node = model.tensors.nodes[tensor];
      const name = model.nodes.labels[node] || model.tensors.names[tensor];
      const { text, uses } = model.values[formula];
      const shown = element("code", {}, element("b", {}, text));
      const isData = isNew && uses.every((index) => model.controls[index]?.role === "data");
      const verb = isData ? "from the data, in" : "from";
      const link = button(".link", () => this.choose(tensor), wrappingName(name));
      return element("p", {}, shown, ` ${verb} ${model.operatorOf(tensor)} `, link);
    });
    return [lines, isCut && element("p", {}, "Follow the last link for the earlier steps.")];
  }

  /** In the graph, the arrow keys go from card to card. */
  #onKey(event) {
    const cards = [...this.#box.querySelectorAll(".graph button")];
    const step = { ArrowUp: -1, ArrowDown: 1 }[event.key];
    if (!step || !cards.includes(event.target)) return;
    cards[cards.indexOf(event.target) + step]?.focus();
    event.preventDefault();
  }
}
