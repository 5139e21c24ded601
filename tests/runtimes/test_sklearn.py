"""ai.onnx.ml, through pipelines as skl2onnx writes them."""

import numpy as np
import pytest
from skl2onnx import to_onnx
from sklearn import datasets, ensemble, impute, linear_model, pipeline, preprocessing, svm

import onnxdbg

IRIS = datasets.load_iris()
X = IRIS.data.astype(np.float32)


@pytest.mark.parametrize(
    "estimator",
    [
        linear_model.LogisticRegression(),
        ensemble.RandomForestClassifier(5, random_state=0),
        svm.SVC(random_state=0),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_a_pipeline_gives_scikit_learns_labels_and_no_finding(estimator):
    steps = impute.SimpleImputer(), preprocessing.StandardScaler(), estimator
    fitted = pipeline.make_pipeline(*steps).fit(X, IRIS.target_names[IRIS.target])
    model = to_onnx(fitted, X[:1])
    sample = X[::7].copy()
    sample[0, 0] = np.nan

    labels = next(iter(onnxdbg.record(model, sample).outputs.values()))
    report = onnxdbg.diagnose(model, sample)

    assert labels.tolist() == fitted.predict(sample).tolist()
    assert report.ok, report
    assert report.to_dict()["counts"]["unchecked"] == 0
