// Whether the sizes are legal, and if not, why not; and the list of all conditions.

import { button, byId, element, fill } from "./dom.js";
import { plural, valueText } from "./format.js";
import { PREMISES } from "./model.js";
import { nearestSizes } from "./nearest.js";

const CONDITION_SECTIONS = [
  ["The model needs", ["range", "declared", "constraint"]],
  ["Guards of the trace", ["guard"]],
  ["The formulas assume", ["case", "limit"]],
  ["The data stay within", ["bound"]],
];
const UNDECIDED = "A condition depends on how a power is rounded here; only the engine can tell";
const MARKS = new Map([
  [true, ["holds", "✓"]],
  [false, ["broken", "✕"]],
  [null, ["undecided", "?"]],
]);

/** The definitions of the names that stand for long parts of formulas in some text. */
export function definitionsIn(model, text) {
  const wordsOf = (formula) => formula.match(/\w+/g) ?? [];
  const names = new Set(wordsOf(text));
  for (const name of names) wordsOf(model.definitions.get(name) ?? "").forEach((w) => names.add(w));
  return [...model.definitions]
    .filter(([name]) => names.has(name))
    .map(([name, formula]) => element("p.definition", {}, element("b", {}, name), ` = ${formula}`));
}

export class Verdict {
  #marks = [];

  /** `actions` has `set(control, value)` and `choose(tensor)`. */
  constructor(model, actions) {
    this.model = model;
    this.actions = actions;
    this.#listConditions();
    if (model.failure) this.#showFailure(model.failure);
  }

  show(now) {
    for (const { check, mark } of this.#marks) {
      const [state, sign] = MARKS.get(now.holds(check.condition));
      if (mark.ariaLabel === state) continue;
      mark.className = `mark ${state}`;
      mark.ariaLabel = state;
      mark.textContent = sign;
    }
    const box = byId("verdict");
    const hadFocus = box.contains(document.activeElement);
    const [state, ...parts] = this.#judge(now);
    const made = element("div", {}, parts);
    // A screen reader announces each change, so a verdict that stays the same is left alone.
    if (now.isLegal && made.textContent === box.textContent) return;
    box.className = state;
    fill(box, [...made.children]);
    if (hadFocus) box.focus();
  }

  /** The verdict's class, and then its contents. */
  #judge(now) {
    if (now.isLegal) return this.#legal(now);
    if (now.broken) return this.#broken(now);
    if (now.isUndecided) return ["unsure", element("strong", {}, UNDECIDED)];
    return ["illegal", element("strong", {}, now.problem)];
  }

  #legal(now) {
    const { summary, isComplete, failure } = this.model;
    const open = summary.filter((check) => now.holds(check.condition) === null).length;
    const notes = [
      failure && "Only the nodes before the failure are checked.",
      !isComplete && !failure && "Some nodes could not be followed, and may need more.",
      open > 0 && `Open sizes leave ${plural(open, "condition")} undecided.`,
    ].filter(Boolean);
    const headline = isComplete ? "These sizes are legal" : "No known condition is broken";
    const usual = summary.length > 0 ? "Every condition holds." : "The model takes any sizes.";
    const words = [element("strong", {}, headline), element("p", {}, notes.join(" ") || usual)];
    return [isComplete ? "legal" : "unsure", element("div", {}, words)];
  }

  #broken(now) {
    const { model, actions } = this;
    const { condition, kind } = now.broken;
    const { text, uses } = model.conditions[condition];
    const setting = (control, value) => `${control.name} = ${valueText(control, value)}`;
    const given = uses.map((index) => setting(model.controls[index], now.sizes[index])).join(", ");
    const isPremise = PREMISES.includes(kind);
    const verb = uses.length > 1 ? "break" : "breaks";
    const advice = ". The model may run here, but these formulas do not cover it.";
    const words = [
      element("strong", {}, `${given} ${verb} `, element("code", {}, text)),
      element("p", {}, this.#cause(now.broken), isPremise && kind !== "guard" && advice),
      definitionsIn(model, text),
    ];
    const fixes = Array.from(nearestSizes(now), ({ control, value }) =>
      button("", () => actions.set(control, value), setting(control, value)),
    );
    const title = element("span", {}, isPremise ? "Nearest covered" : "Nearest legal");
    return [
      isPremise ? "outside" : "illegal",
      element("div", {}, words),
      fixes.length > 0 && element("div.fixes", {}, title, fixes),
    ];
  }

  /** Where a check comes from, as a link to its node if it has one. */
  #cause({ cause, node }) {
    const tensor = this.model.made[node]?.find((t) => this.model.typeOf(t).sides.length > 0);
    return tensor === undefined ? cause : button(".link", () => this.actions.choose(tensor), cause);
  }

  #listConditions() {
    const { summary, conditions } = this.model;
    const item = (check) => {
      const mark = element("span.mark", { role: "img" });
      const { text } = conditions[check.condition];
      this.#marks.push({ check, mark });
      const cause = element("small", { title: check.cause }, this.#cause(check));
      return element("li", {}, mark, element("code", { title: text }, text), cause);
    };
    const sections = CONDITION_SECTIONS.map(([title, kinds]) => {
      const items = summary.filter((check) => kinds.includes(check.kind)).map(item);
      return items.length > 0 && [element("h2", {}, title), element("ul", {}, items)];
    });
    const texts = summary.map((check) => conditions[check.condition].text);
    const definitions = definitionsIn(this.model, texts.join(" "));
    const where = element("details", {}, element("summary", {}, "Where"), definitions);
    fill(byId("conditions"), sections, definitions.length > 0 && where);
  }

  #showFailure({ lines, operands }) {
    const { names } = this.model.tensors;
    const links = operands.map((t) => button("", () => this.actions.choose(t), names[t]));
    byId("failure").hidden = false;
    fill(
      byId("failure"),
      element("strong", {}, "A node fails. The shapes stop before it."),
      lines.map((line) => element("p", {}, line)),
      element("div.fixes", {}, element("span", {}, "It reads"), links),
    );
  }
}
