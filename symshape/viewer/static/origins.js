// Where a dim comes from. This follows the same steps as `engine.why`, for any tensor on the page.

const MAX_LINKS = 12;

/** The formulas of a tensor's dims and of the sizes that it holds. */
function formulasOf(model, tensor) {
  const { sides, elements } = model.typeOf(tensor);
  return [...sides.flatMap((side) => side.dims ?? []), ...elements].filter((f) => f !== null);
}

const inputsOf = (model, tensor) => model.nodes.inputs[model.tensors.nodes[tensor]] ?? [];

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
 * Gives `{links, isCut}`, where each link is `{tensor, formula}`.
 */
export function originsOf(model, start, wanted) {
  const links = [{ tensor: firstHolder(model, start, wanted), formula: wanted }];
  for (const { tensor, formula } of links) {
    const { uses } = model.values[formula];
    for (const input of inputsOf(model, tensor)) {
      for (const source of formulasOf(model, input)) {
        const isRelated = model.values[source].uses.some((variable) => uses.includes(variable));
        if (!isRelated || links.some((link) => link.formula === source)) continue;
        if (links.length === MAX_LINKS) return { links, isCut: true };
        links.push({ tensor: firstHolder(model, input, source), formula: source });
      }
    }
  }
  return { links, isCut: false };
}
