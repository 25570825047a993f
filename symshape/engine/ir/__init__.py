"""The graph: types, nodes and ops, and the context in which a rule runs.

Rules and front ends may import the names that they need most from here.
"""

from symshape.algebra import as_dim
from symshape.engine.ir.context import (
    Context,
    InferenceResult,
    Node,
    Op,
    Subgraph,
    Wiring,
    new_tuple,
)
from symshape.engine.ir.fallbacks import DeclaredOp, DeclaredType, rule_of
from symshape.engine.ir.graph import Graph, Retention
from symshape.engine.ir.registry import signature_of
from symshape.engine.ir.rule_op import ON_SYMBOLS, Slot, map_arguments
from symshape.engine.ir.scope import (
    ASSUMPTIONS,
    Range,
    Requirement,
    facts_of,
    is_on_dims,
    is_on_inputs,
)
from symshape.engine.ir.subgraphs import Frame, all_frames, frames_of, shared_dims, subgraphs_of
from symshape.engine.ir.tracking import Tracking
from symshape.engine.ir.types import (
    ConditionalType,
    Dims,
    DType,
    Kind,
    MalformedError,
    Opaque,
    Outputs,
    Ref,
    SparseType,
    TensorType,
    Unknown,
    Value,
    as_tensor_type,
    kind_of,
)

__all__ = [
    "ASSUMPTIONS", "ON_SYMBOLS", "ConditionalType", "Context", "DType", "DeclaredOp",
    "DeclaredType", "Dims", "Frame", "Graph", "InferenceResult", "Kind", "MalformedError", "Node",
    "Op", "Opaque", "Outputs", "Range", "Ref", "Requirement", "Retention", "Slot", "SparseType",
    "Subgraph", "TensorType", "Tracking", "Unknown", "Value", "Wiring", "all_frames", "as_dim",
    "as_tensor_type", "facts_of", "frames_of", "is_on_dims", "is_on_inputs", "kind_of",
    "map_arguments", "new_tuple", "rule_of", "shared_dims", "signature_of", "subgraphs_of",
]  # fmt: skip
