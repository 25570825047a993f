"""The graph: types, nodes and ops, and the context in which a rule runs."""

from symshape.engine.ir.context import Context, Tracking, Trial
from symshape.engine.ir.graph import Graph, Range, facts_of
from symshape.engine.ir.legend import Legend
from symshape.engine.ir.nesting import (
    Frame,
    all_frames,
    branch_conditions,
    frames_of,
    read_conditions,
    shared_dims,
    subgraphs_of,
)
from symshape.engine.ir.nodes import (
    ASSUMPTIONS,
    AssumptionKind,
    BodyRun,
    ConditionalType,
    InferenceResult,
    Node,
    Op,
    Requirement,
    RequirementKind,
    Wiring,
    describe,
    is_on_dims,
    is_on_inputs,
    record,
)
from symshape.engine.ir.registry import BUILT_IN, RULES, Registry, Rule, rule
from symshape.engine.ir.rule_op import (
    CANDIDATES,
    ON_SYMBOLS,
    SCALAR,
    RuleOp,
    Slot,
    is_on_symbols,
    map_arguments,
    part_of,
)
from symshape.engine.ir.scope import MAX_BRANCH_FORMULA, is_long
from symshape.engine.ir.subgraphs import (
    Closure,
    DeclaredOp,
    DeclaredType,
    MalformedError,
    Subgraph,
    signature_of,
)
from symshape.engine.ir.types import (
    MAX_ELEMENTS,
    Composite,
    Dims,
    DType,
    Element,
    Kind,
    Opaque,
    Outputs,
    Ref,
    TensorType,
    Unknown,
    Value,
    ValueRange,
    are_dims,
    are_ints,
    as_dim,
    element_array,
    integers_of,
    is_small,
    kind_of,
    map_formulas,
    shape_text,
    variables_in,
)

__all__ = [
    "ASSUMPTIONS", "AssumptionKind", "BUILT_IN", "BodyRun", "CANDIDATES", "Closure", "Composite",
    "ConditionalType", "Context", "DType", "DeclaredOp", "DeclaredType", "Dims", "Element", "Frame",
    "Graph", "InferenceResult", "Kind", "Legend", "MAX_BRANCH_FORMULA", "MAX_ELEMENTS",
    "MalformedError", "Node", "ON_SYMBOLS", "Op", "Opaque", "Outputs", "RULES", "Range", "Ref",
    "Registry", "Requirement", "RequirementKind", "Rule", "RuleOp", "SCALAR", "Slot", "Subgraph",
    "TensorType", "Tracking", "Trial", "Unknown", "Value", "ValueRange", "Wiring", "all_frames", "are_dims",
    "are_ints", "as_dim", "branch_conditions", "describe", "element_array", "facts_of", "frames_of",
    "integers_of", "is_long", "is_on_dims", "is_on_inputs", "is_on_symbols", "is_small", "kind_of",
    "map_arguments", "map_formulas", "part_of", "read_conditions", "record", "rule", "shape_text",
    "shared_dims", "signature_of", "subgraphs_of", "variables_in",
]  # fmt: skip
