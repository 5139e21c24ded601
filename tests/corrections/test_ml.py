"""`ai.onnx.ml`, against worked examples and against scikit-learn itself."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from onnx import numpy_helper
from skl2onnx import to_onnx
from sklearn import ensemble, linear_model, preprocessing, svm, tree
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

import onnxdbg
from tests.corrections.nodes import ML, floats, ints, noise, run

X = noise(60, 4)
UNSEEN = noise(20, 4)
TARGET = X[:, 0] + X[:, 1] * X[:, 2]
SMALL = {"n_estimators": 5, "max_depth": 3, "random_state": 0}
STRINGS = np.array(["b", "x"], object)

EXAMPLES = {
    "Scaler": (1, ints(1, 2), {"offset": [0.5], "scale": [3.0]}, [1.5, 4.5]),
    "Normalizer": (1, floats(-8, 2), {"norm": "MAX"}, [-4, 1]),
    "Imputer": (1, floats(0, 5, 0), {"imputed_value_floats": [1.0, 2.0, 3.0]}, [1, 5, 3]),
    "OneHotEncoder": (1, floats(4.5, 9), {"cats_int64s": [1, 4]}, [[0, 1], [0, 0]]),
    "FeatureVectorizer": (1, ints(1, 2), {"inputdimensions": [3]}, [[1, 2, 0]]),
    "CastMap": (1, {2: 5.0, 0: 7.0}, {"map_form": "SPARSE", "max_map": 4}, [[7, 0, 5, 0]]),
    "DictVectorizer": (1, {"c": 8.0}, {"string_vocabulary": ["a", "c"]}, [[0, 8]]),
    "CategoryMapper": (1, STRINGS, {"cats_strings": ["a", "b"], "cats_int64s": [4, 6]}, [6, -1]),
    "LabelEncoder by position": (1, STRINGS, {"classes_strings": ["a", "b"]}, [1, -1]),
    "LabelEncoder of NaN": (
        2,
        floats(np.nan, 2),
        {"keys_floats": [np.nan], "values_int64s": [3]},
        [3, -1],
    ),
    "LinearRegressor": (1, ints([1, 2]), {"coefficients": [0.5, 2.0]}, [[4.5]]),
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_worked_example(name):
    opset, x, attributes, expected = EXAMPLES[name]

    assert run(name.split()[0], opset, x, domain=ML, **attributes).tolist() == expected


def test_a_tree_reads_float64_thresholds_and_sends_nan_to_the_false_branch():
    stump = {
        "nodes_treeids": [0, 0, 0],
        "nodes_nodeids": [0, 1, 2],
        "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"],
        "nodes_featureids": [0, 0, 0],
        "nodes_values_as_tensor": numpy_helper.from_array(np.array([1 + 1e-12, 0, 0])),
        "nodes_truenodeids": [1, 0, 0],
        "nodes_falsenodeids": [2, 0, 0],
        "target_treeids": [0, 0],
        "target_nodeids": [1, 2],
        "target_ids": [0, 0],
        "target_weights": [10.0, 20.0],
    }
    x = np.array([[1 + 1e-13], [1 + 1e-11], [np.nan]])

    y = run("TreeEnsembleRegressor", 3, x, domain=ML, n_targets=1, **stump)

    assert y.ravel().tolist() == [10, 20, 20]


def outputs_of(pipeline, x, **options):
    """The reference's outputs, having checked that onnxruntime agrees at each node."""
    model = to_onnx(pipeline, x[:1], **options)
    report = onnxdbg.compare(model, {"X": x})
    assert [finding.message for finding in report.findings] == []
    return list(onnxdbg.record(model, {"X": x}).outputs.values())


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("names", [[3, 7], ["low", "middle", "high"]], ids=["two", "three"])
@pytest.mark.parametrize(
    "classifier",
    [
        linear_model.LogisticRegression(),
        ensemble.RandomForestClassifier(**SMALL),
        ensemble.GradientBoostingClassifier(**SMALL),
        svm.SVC(probability=True, random_state=0),
        GaussianNB(),
        KNeighborsClassifier(1),
    ],
    ids=lambda classifier: type(classifier).__name__,
)
def test_a_classifier_predicts_what_scikit_learn_does(classifier, names):
    classes = np.array(names)[TARGET.argsort().argsort() * len(names) // len(X)]
    pipeline = make_pipeline(preprocessing.StandardScaler(), classifier).fit(X, classes)

    labels, maps = outputs_of(pipeline, UNSEEN)

    assert labels.tolist() == pipeline.predict(UNSEEN).tolist()
    probabilities = [[row[name] for name in pipeline.classes_.tolist()] for row in maps]
    assert_allclose(probabilities, pipeline.predict_proba(UNSEEN), atol=1e-5)


@pytest.mark.parametrize(
    "regressor",
    [
        linear_model.Ridge(),
        tree.DecisionTreeRegressor(random_state=0),
        ensemble.GradientBoostingRegressor(**SMALL),
        svm.SVR(kernel="poly"),
    ],
    ids=lambda regressor: type(regressor).__name__,
)
def test_a_regressor_predicts_what_scikit_learn_does(regressor):
    pipeline = make_pipeline(SimpleImputer(), preprocessing.Normalizer(), regressor).fit(X, TARGET)
    x = np.where(UNSEEN > 1.5, np.nan, UNSEEN)

    (y,) = outputs_of(pipeline, x)

    assert_allclose(y.ravel(), pipeline.predict(x), atol=1e-5)


def test_categories_are_encoded_as_scikit_learn_does():
    x = np.array([["a", "x"], ["b", "y"], ["a", "z"]], object)
    encoder = preprocessing.OneHotEncoder(sparse_output=False).fit(x)

    assert outputs_of(encoder, x)[0].tolist() == encoder.transform(x).tolist()


def test_text_is_weighted_as_scikit_learn_does():
    texts = np.array(["the cat sat", "The dog sat down", "cat and dog and cat"], object)
    vectorizer = TfidfVectorizer(ngram_range=(1, 2)).fit(texts)

    (y,) = outputs_of(vectorizer, texts, options={"locale": "C"})

    assert_allclose(y, vectorizer.transform(texts).toarray(), atol=1e-6)
