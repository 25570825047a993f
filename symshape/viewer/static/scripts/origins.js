// Where a dim comes from. Like `engine.why`, this walks back to the nodes that changed it.

const MAX_LINKS = 8;

/** The formulas of a tensor's dims and of the sizes that it holds. */
function formulasOf(model, tensor) {
  const { sides, elements } = model.typeOf(tensor);
  return [...sides.flatMap((side) => side.dims ?? []), ...elements].filter((f) => f !== null);
}

/** What a tensor's node reads. A value without formulas, such as a sequence, is looked through. */
function inputsOf(model, tensor) {
  const direct = (made) => model.nodes.inputs[model.tensors.nodes[made]] ?? [];
  const inputs = new Set(direct(tensor));
  for (const input of inputs) {
    const { sides, elements } = model.typeOf(input);
    if (sides.length + elements.length === 0) direct(input).forEach((more) => inputs.add(more));
  }
  return [...inputs];
}

/** Go back past the nodes that pass a formula on unchanged. */
function firstHolder(model, tensor, formula) {
  for (;;) {
    const holds = (input) => input < tensor && formulasOf(model, input).includes(formula);
    const earlier = inputsOf(model, tensor).find(holds);
    if (earlier === undefined) return tensor;
    tensor = earlier;
  }
}

/**
 * The tensors in which a formula, and then the formulas that it was computed from, first appear.
 * Gives `{links, isCut}`. Each link is `{tensor, formula, isNew}`; a new one has no sources.
 */
export function originsOf(model, start, wanted) {
  const links = [{ tensor: firstHolder(model, start, wanted), formula: wanted }];
  for (const link of links) {
    const { uses } = model.values[link.formula];
    const isRelated = (formula) => model.values[formula].uses.some((used) => uses.includes(used));
    const sources = new Map(); // for each related formula, an input that has it
    for (const input of inputsOf(model, link.tensor).toReversed()) {
      for (const formula of formulasOf(model, input).filter(isRelated)) sources.set(formula, input);
    }
    link.isNew = sources.size === 0;
    for (const [formula, input] of sources) {
      const tensor = firstHolder(model, input, formula);
      if (links.some((other) => other.tensor === tensor && other.formula === formula)) continue;
      if (links.length === MAX_LINKS) return { links, isCut: true };
      links.push({ tensor, formula });
    }
  }
  return { links, isCut: false };
}
