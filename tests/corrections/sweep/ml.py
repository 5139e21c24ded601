"""Nodes of `ai.onnx.ml`, and the n-gram counter that text pipelines use."""

import numpy as np

from tests.corrections.nodes import ML
from tests.corrections.sweep.draw import generates

_WORDS = ["a", "b", "Cd"]


def _rows(d, columns=3):
    return d.tensor([d.int(1, 4), columns], d.dtype())


def _weights(d, count):
    return d.tensor([count]).tolist()


def _transform(d):
    return d.pick(None, "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO")


def _labels(d, count):
    if d.chance():
        return {"classlabels_strings": list("wxyz")[:count]}
    labels = d.pick([0, 1, 2, 3], [7, 3, 5, 9])[:count]
    return {"classlabels_ints": labels, "classlabels_int64s": labels}


@generates("Binarizer Normalizer Scaler", ML)
def preprocessing(d):
    x, count = d.tensor(d.pick([3], [2, 3]), d.dtype()), d.pick(1, 3)
    return d.case(
        x * d.pick(0, 1, 1, 1),
        threshold=d.maybe(0.5),
        norm=d.pick("MAX", "L1", "L2"),
        offset=_weights(d, count),
        scale=_weights(d, count),
    )


@generates("Imputer", ML)
def imputer(d):
    x, count = np.round(d.tensor(d.pick([3], [4, 3]), d.dtype())), d.pick(1, 3)
    if x.dtype.kind != "f":
        return d.case(x, imputed_value_int64s=d.ints(1, 9, count), replaced_value_int64=d.maybe(1))
    x.flat[1] = np.nan
    missing = d.pick(np.nan, 1.0)
    return d.case(x, imputed_value_floats=_weights(d, count), replaced_value_float=missing)


@generates("ArrayFeatureExtractor", ML)
def array_feature_extractor(d):
    x = d.data(1, 3, empty=0)
    return d.case(x, d.integers(0, x.shape[-1] - 1, d.shape(0, 2, empty=0)))


@generates("FeatureVectorizer", ML)
def feature_vectorizer(d):
    dtype, rows, count = d.dtype(), d.pick([], [1], [3]), d.int(1, 3)
    parts = [d.tensor([*rows, d.int(1, 3)], dtype) for _ in range(count)]
    return d.case(*parts, inputdimensions=d.ints(1, 3, count))


@generates("OneHotEncoder", ML)
def one_hot_encoder(d):
    x = d.data(1, 3, empty=0)
    return d.case(
        x, **({"cats_strings": _WORDS} if x.dtype == object else {"cats_int64s": [1, 0, 4]})
    )


@generates("CategoryMapper LabelEncoder", ML)
def mapping(d):
    tables = {"strings": _WORDS, "int64s": [1, 0, 4], "floats": [1.0, np.nan, 0.0]}
    defaults = {"default_string": d.maybe("none"), "default_int64": d.maybe(-7)}
    if not d.has("keys_strings"):
        x = d.data()
        return d.case(
            x, cats_strings=_WORDS, cats_int64s=[1, 0, 4], classes_strings=_WORDS, **defaults
        )
    keys, values = d.pick(*tables), d.pick(*tables)
    x = d.tensor(d.shape(), {"strings": object, "int64s": np.int64, "floats": np.float32}[keys])
    if keys == "floats":
        x = np.where(x < -1, np.nan, np.abs(np.round(x))).astype(np.float32)
    return d.case(
        x, **{f"keys_{keys}": tables[keys], f"values_{values}": tables[values]}, **defaults
    )


@generates("ZipMap", ML)
def zip_map(d):
    return d.case(d.tensor(d.pick([3], [2, 3])), **_labels(d, 3))


@generates("CastMap", ML)
def cast_map(d):
    x = {int(key): float(d.int(-9, 9)) / 2 for key in d.rng.permutation(6)[:3]}
    cast_to = d.pick(None, "TO_INT64")
    return d.case(x, cast_to=cast_to, map_form=d.maybe("SPARSE"), max_map=7)


@generates("DictVectorizer", ML)
def dict_vectorizer(d):
    name, keys = d.pick(("string_vocabulary", _WORDS), ("int64_vocabulary", [4, 1, 7]))
    return d.case({key: d.int(-9, 9) / 2 for key in keys[d.int(0, 2) :]}, **{name: keys})


@generates("LinearClassifier LinearRegressor", ML)
def linear(d):
    count = d.int(1, 3)
    return d.case(
        _rows(d),
        outputs=2,
        coefficients=_weights(d, 3 * count),
        intercepts=d.maybe(_weights(d, count), 1 if d.has("multi_class") else 0.7),
        targets=count,
        post_transform=_transform(d),
        **_labels(d, max(count, 2)),
    )


@generates("SVMClassifier SVMRegressor", ML)
def svm(d):
    classes = d.int(2, 4) if d.has("prob_a") else 2
    pairs, calibrated = classes * (classes - 1) // 2, d.chance()
    return d.case(
        d.tensor([d.int(1, 4), 3], d.dtype()),
        outputs=2,
        kernel_type=d.pick("LINEAR", "POLY", "RBF", "SIGMOID"),
        kernel_params=[0.125, 0.5, 2.0],
        support_vectors=_weights(d, 6 * classes),
        vectors_per_class=[2] * classes,
        n_supports=2 * classes,
        coefficients=_weights(d, 2 * classes * (classes - 1)),
        rho=_weights(d, pairs),
        prob_a=d.uniform(-2, -0.5, pairs) if calibrated else None,
        prob_b=_weights(d, pairs) if calibrated else None,
        one_class=d.flag(),
        **_labels(d, classes),
    )


@generates("TreeEnsembleClassifier TreeEnsembleRegressor", ML)
def trees(d):
    """Stumps. With two classes, converters often give the score of only one."""
    count, width = d.int(1, 3), d.int(1, 3)
    classifies = d.has("class_ids")
    votes = [(tree, leaf, k) for tree in range(count) for leaf in (1, 2) for k in range(width)]
    weights = d.pick(_weights(d, len(votes)), d.uniform(0, 1 / count, len(votes)))
    columns = [*map(list, zip(*votes, strict=True)), weights]
    prefix = "class" if classifies else "target"
    names = [f"{prefix}_{name}" for name in ("treeids", "nodeids", "ids", "weights")]
    x = np.round(_rows(d))
    if x.dtype.kind == "f" and d.chance():
        x[0] = np.nan
    rules = [f"BRANCH_{d.pick('LEQ', 'LT', 'GTE', 'GT', 'EQ', 'NEQ')}" for _ in range(count)]
    return d.case(
        x,
        outputs=2,
        nodes_treeids=np.repeat(range(count), 3),
        nodes_nodeids=[0, 1, 2] * count,
        nodes_modes=[mode for rule in rules for mode in (rule, "LEAF", "LEAF")],
        nodes_featureids=d.ints(0, 2, 3 * count),
        nodes_values=d.integers(-1, 1, 3 * count, np.float32),
        nodes_truenodeids=[1, 0, 0] * count,
        nodes_falsenodeids=[2, 0, 0] * count,
        nodes_missing_value_tracks_true=d.maybe(d.ints(0, 1, 3 * count)),
        base_values=d.maybe(_weights(d, width)),
        aggregate_function=d.pick(None, "AVERAGE", "MIN", "MAX"),
        post_transform=_transform(d),
        n_targets=width,
        **dict(zip(names, columns, strict=True)),
        **_labels(d, max(width, 2)),
    )


@generates("TfIdfVectorizer")
def tf_idf(d):
    x = d.integers(0, 2, d.pick([6], [1, 6], [3, 5]))
    pool = [0, 1, 2, 0, 1, 2, 2]
    if d.chance():
        x, pools = np.array(_WORDS, object)[x], {"pool_strings": [_WORDS[i] for i in pool]}
    else:
        pools = {"pool_int64s": pool}
    shortest = d.int(1, 2)
    return d.case(
        x,
        mode=d.pick("TF", "IDF", "TFIDF"),
        min_gram_length=shortest,
        max_gram_length=d.int(shortest, 2),
        max_skip_count=d.int(0, 2),
        ngram_counts=[0, 3],
        ngram_indexes=d.pick([0, 1, 2, 3, 4], d.rng.permutation(5)),
        weights=d.maybe(d.uniform(0.5, 2, 5)),
        **pools,
    )
