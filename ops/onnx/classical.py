"""Classical machine learning: the domain `ai.onnx.ml`, and the operators on text."""

from __future__ import annotations

from collections.abc import Sequence, Sized
from functools import partial

from symshape.algebra import Dim, ShapeError, eq, maximum
from symshape.engine.ir.context import Context
from symshape.engine.ir.types import TensorType, Value
from symshape.ops.control.sequences import ItemRun, SequenceType
from symshape.ops.creation import full
from symshape.ops.gather import require_indices
from symshape.ops.onnx.decoding import Attribute, Attributes, adapter, microsoft, one_of, read_list
from symshape.ops.operands import with_size

_ml = partial(adapter, domain="ai.onnx.ml")

# The suffixes of list attributes, each with the dtype of its items.
_DTYPES = {"strings": "object", "int64s": "int64", "ints": "int64", "floats": "float32"}
_CASTS = {"TO_FLOAT": "float32", "TO_STRING": "object", "TO_INT64": "int64"}


def _listed(attrs: Attributes, prefix: str) -> tuple[int, str]:
    """The length and dtype of whichever list is set: `<prefix>_strings`, `<prefix>_ints`, etc."""
    for suffix, dtype in _DTYPES.items():
        if (entries := attrs.get(f"{prefix}_{suffix}")) and isinstance(entries, tuple):
            return len(entries), dtype
    raise ShapeError(f"one of the attributes {prefix}_* must be a list with an entry")


def _samples(op: Context, x: TensorType) -> Dim:
    """The number of samples in the input. A vector counts as one sample."""
    op.require(x.rank >= 1, "the input needs an axis of features")
    return 1 if x.rank == 1 else x.shape[0]


def _rows(op: Context, x: TensorType, width: Dim) -> TensorType:
    return full(op, [_samples(op, x), width], "float32")


def _classified(op: Context, x: TensorType, dtype: str, scores: int) -> list[TensorType]:
    return [TensorType([_samples(op, x)], dtype), _rows(op, x, scores)]


def _require_features(op: Context, x: TensorType, entries: Sized, per_feature: int = 1) -> None:
    """Require that a list attribute has `per_feature` entries for each feature of `x`."""
    if x.dims:
        fits = eq(x.dims[-1] * per_feature, len(entries))
        op.require(fits, f"the model's {len(entries)} numbers do not fit {x.dims[-1]} features")


def _require_support(
    op: Context, x: TensorType, vectors: int, rows: int, attrs: Attributes
) -> None:
    """Check the weights of an SVM. One without support vectors has `rows` rows of coefficients."""
    entries = read_list(attrs, "support_vectors" if vectors else "coefficients", float)
    _require_features(op, x, entries, vectors or rows)


def _require_tested(op: Context, x: TensorType, attrs: Attributes) -> None:
    """Require that the input has every feature that a branch of the trees tests."""
    features, modes = read_list(attrs, "nodes_featureids", int), attrs.get("nodes_modes")
    if isinstance(modes, tuple):
        features = [
            feature for feature, mode in zip(features, modes, strict=True) if mode != "LEAF"
        ]
    if x.dims and features:
        op.require(x.dims[-1] > max(features), f"the trees test feature {max(features)}")


@_ml("Binarizer Imputer")
def replace_elements(op: Context, x: TensorType) -> TensorType:
    return x.like()


@_ml("Normalizer Scaler")
def scale_elements(op: Context, x: TensorType, *, scale: Sequence[float] = ()) -> TensorType:
    if len(scale) > 1 and x.rank <= 2:
        _require_features(op, x, scale)
    return x.like("float32")


@_ml("CategoryMapper LabelEncoder")
def map_categories(op: Context, x: TensorType) -> TensorType:
    return x if x.dtype is None else x.like("int64" if x.dtype.kind == "O" else "object")


@_ml("LabelEncoder", since=2)
def encode_labels(
    op: Context, x: TensorType, *, values_tensor: TensorType | None = None, **attrs: Attribute
) -> TensorType:
    return TensorType(x.dims, values_tensor.dtype if values_tensor else _listed(attrs, "values")[1])


@_ml("OneHotEncoder")
def encode_one_hot(op: Context, x: TensorType, **attrs: Attribute) -> TensorType:
    return TensorType([*x.shape, _listed(attrs, "cats")[0]], "float32")


@_ml("ArrayFeatureExtractor")
def extract_features(op: Context, x: TensorType, indices: TensorType) -> TensorType:
    rows = x.shape[:-1] or [_samples(op, x)]
    require_indices(op, indices, x.shape[-1])
    return TensorType([*rows, indices.size], x.dtype)


@_ml("FeatureVectorizer")
def join_features(op: Context, *tensors: TensorType, inputdimensions: Sequence[int]) -> TensorType:
    samples = op.same([_samples(op, tensor) for tensor in tensors], "the numbers of samples")
    return full(op, [samples, sum(inputdimensions)], "float32")


@_ml("DictVectorizer")
def vectorise_map(op: Context, mapping: Value, **attrs: Attribute) -> TensorType:
    words = len(read_list(attrs, "string_vocabulary", str))
    return TensorType([1, words or len(read_list(attrs, "int64_vocabulary", int))], None)


@_ml("ZipMap")
def zip_map(op: Context, x: TensorType) -> SequenceType:
    """The result is a sequence with one map for each sample. A map has no shape."""
    return SequenceType((ItemRun(_samples(op, x), None),), None)


@_ml("CastMap")
def cast_map(
    op: Context,
    mapping: Value,
    *,
    cast_to: str = "TO_FLOAT",
    map_form: str = "DENSE",
    max_map: int = 1,
) -> TensorType:
    count = max_map if map_form == "SPARSE" else op.fresh("entries")
    return full(op, [1, count], _CASTS[one_of("cast_to", cast_to, _CASTS)])


@_ml("LinearClassifier")
def linear_classifier(op: Context, x: TensorType, **attrs: Attribute) -> list[TensorType]:
    classes, dtype = _listed(attrs, "classlabels")
    scores = len(read_list(attrs, "intercepts", float)) or classes
    linear_regressor(op, x, targets=scores, coefficients=read_list(attrs, "coefficients", float))
    # A binary classifier may compute only one score, but it still outputs one for each class.
    return _classified(op, x, dtype, 2 if (scores, classes) == (1, 2) else scores)


@_ml("LinearRegressor")
def linear_regressor(
    op: Context, x: TensorType, *, targets: int = 1, coefficients: Sequence[float] = ()
) -> TensorType:
    result = _rows(op, x, targets)
    fits = x.shape[-1] * targets <= len(coefficients)
    op.require(fits, f"{len(coefficients)} coefficients are too few for {x.shape[-1]} features")
    op.count_flops(2, targets, *x.shape)
    return result


@_ml("SVMClassifier")
def svm_classifier(op: Context, x: TensorType, **attrs: Attribute) -> list[TensorType]:
    classes, dtype = _listed(attrs, "classlabels")
    vectors = sum(read_list(attrs, "vectors_per_class", int))
    _require_support(op, x, vectors, classes, attrs)
    by_pairs = vectors and not read_list(attrs, "prob_a", float)
    return _classified(op, x, dtype, max(classes * (classes - 1) // 2, 2) if by_pairs else classes)


@_ml("TreeEnsembleClassifier")
def tree_classifier(op: Context, x: TensorType, **attrs: Attribute) -> list[TensorType]:
    classes, dtype = _listed(attrs, "classlabels")
    _require_tested(op, x, attrs)
    return _classified(op, x, dtype, classes)


@_ml("SVMRegressor")
def svm_regressor(
    op: Context, x: TensorType, *, n_supports: int = 0, **attrs: Attribute
) -> TensorType:
    _require_support(op, x, n_supports, 1, attrs)
    return _rows(op, x, 1)


@_ml("TreeEnsembleRegressor")
def tree_regressor(
    op: Context, x: TensorType, *, n_targets: int = 1, **attrs: Attribute
) -> TensorType:
    _require_tested(op, x, attrs)
    return _rows(op, x, n_targets)


@_ml("TreeEnsemble")
def tree_ensemble(
    op: Context, x: TensorType, *, n_targets: int = 1, **attrs: Attribute
) -> TensorType:
    return TensorType(tree_regressor(op, x, n_targets=n_targets, **attrs).shape, x.dtype)


# Text


@adapter("StringSplit")
def split_strings(op: Context, x: TensorType, *, maxsplit: int = -1) -> list[TensorType]:
    parts = op.fresh("parts", 0, maxsplit + 1 if maxsplit >= 0 else None)
    return [TensorType([*x.shape, parts], x.dtype), x.like("int64")]


@adapter("StringNormalizer")
def normalise_strings(op: Context, x: TensorType, *, stopwords: Sequence[str] = ()) -> TensorType:
    *rows, count = op.ranked(x, 1, 2)
    op.require(not rows or eq(rows[0], 1), "an input of rank 2 must have exactly one row")
    most = maximum(count, 1)  # If no word is left, the output holds one empty string.
    return with_size(x, -1, op.fresh("words", 1, most) if stopwords else most)


@microsoft("Tokenizer")
def tokenise(op: Context, x: TensorType) -> TensorType:
    return TensorType([*x.shape, op.fresh("tokens")], x.dtype)


@adapter("TfIdfVectorizer")
def count_ngrams(op: Context, x: TensorType, *, ngram_indexes: Sequence[int]) -> TensorType:
    return TensorType([*x.shape[:-1], max(ngram_indexes, default=-1) + 1], "float32")


@microsoft("MurmurHash3")
def murmur_hash(op: Context, x: TensorType, *, positive: int = 1) -> TensorType:
    return x.like("uint32" if positive else "int32")


@microsoft("DynamicTimeWarping")
def warping_path(op: Context, costs: TensorType) -> TensorType:
    rows, columns = op.ranked(costs, 2, 3)[-2:]
    return TensorType([2, op.fresh("steps", 0, rows + columns)], "int32")
