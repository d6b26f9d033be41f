"""Small scikit-learn estimators and pipelines, as skl2onnx converts them with a symbolic batch."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from skl2onnx import convert_sklearn
from skl2onnx.common import data_types as types
from sklearn import (
    calibration,
    cluster,
    compose,
    cross_decomposition,
    decomposition,
    discriminant_analysis,
    ensemble,
    feature_extraction,
    feature_selection,
    gaussian_process,
    impute,
    linear_model,
    mixture,
    multiclass,
    multioutput,
    naive_bayes,
    neighbors,
    neural_network,
    pipeline,
    preprocessing,
    svm,
    tree,
)
from sklearn.base import clone
from sklearn.feature_extraction import text

OPSET = 21
ROWS = 120
TRAINING = slice(0, 100)
BATCHES = (slice(100, 119), slice(119, 120))
WORDS = ["oak", "Ash", "elm", "yew", "birch", "the", "a", "of", "grain", "knot", "x2", "lärche"]
# ONNX Runtime needs the locale to be installed, which its default often is not.
LOCALE = {"locale": "C.UTF-8"}


@dataclass
class Case:
    name: str
    estimator: Any
    x: Any
    y: Any = None
    options: dict[str, Any] = field(default_factory=dict)
    opsets: int | dict[str, int] = OPSET


class Data:
    """Seeded features of each kind, and targets that depend on them."""

    def __init__(self) -> None:
        rng = np.random.default_rng(0)
        self.x = rng.standard_normal((ROWS, 6), np.float32)
        self.wide = self.x.astype(np.float64)
        self.holed = np.where(rng.random(self.x.shape) < 0.15, np.float32("nan"), self.x)
        self.counts = np.abs(2 * self.x).astype(np.int64).clip(max=3)
        self.targets = self.x @ rng.standard_normal((6, 4)) + rng.standard_normal((ROWS, 4)) / 2
        self.target = self.targets[:, 0]
        self.two = (self.target > 0).astype(np.int64)
        self.four = self.targets.argmax(axis=1)
        self.names = np.array(WORDS)[self.four]
        self.words = np.array(WORDS, object)[self.counts[:, :2]]
        lines = [", ".join(rng.choice(WORDS, rng.integers(1, 12))) for _ in range(ROWS)]
        self.lines = np.array(lines, object)
        self.dicts = [
            {WORDS[j]: float(row[j]) for j in range(1 + i % 6)} for i, row in enumerate(self.x)
        ]


def classifiers(d: Data) -> Iterator[Case]:
    logistic, stump = linear_model.LogisticRegression(), tree.DecisionTreeClassifier(max_depth=3)
    members = [("linear", logistic), ("tree", stump), ("bayes", naive_bayes.GaussianNB())]
    yield Case("logistic", logistic, d.x, d.names)
    yield Case("logistic_f64", logistic, d.wide, d.two, {"zipmap": False})
    yield Case("ridge_classifier", linear_model.RidgeClassifier(), d.x, d.two)
    yield Case("sgd_classifier", linear_model.SGDClassifier("modified_huber"), d.x, d.four)
    yield Case("linear_svc", svm.LinearSVC(), d.x, d.four)
    yield Case("svc", svm.SVC(), d.x, d.four)
    yield Case("svc_probabilities", svm.SVC(probability=True), d.x, d.names)
    yield Case("nu_svc_poly", svm.NuSVC(kernel="poly", probability=True), d.x, d.two)
    yield Case("svc_sigmoid", svm.SVC(kernel="sigmoid"), d.x, d.two)
    yield Case("tree", stump, d.x, d.names)
    yield Case("random_forest", ensemble.RandomForestClassifier(10), d.x, d.four)
    yield Case("extra_trees", ensemble.ExtraTreesClassifier(10), d.x, d.two)
    yield Case("boosting", ensemble.GradientBoostingClassifier(n_estimators=10), d.x, d.two)
    yield Case("ada_boost", ensemble.AdaBoostClassifier(n_estimators=5), d.x, d.four)
    yield Case("bagging", ensemble.BaggingClassifier(n_estimators=4), d.x, d.four)
    voting = ensemble.VotingClassifier(members, voting="soft", flatten_transform=False)
    yield Case("voting", voting, d.x, d.four)
    yield Case("stacking", ensemble.StackingClassifier(members, cv=2), d.x, d.four)
    calibrated = calibration.CalibratedClassifierCV
    yield Case("calibrated_sigmoid", calibrated(svm.LinearSVC(), cv=2), d.x, d.four)
    yield Case("calibrated_isotonic", calibrated(logistic, method="isotonic", cv=2), d.x, d.two)
    yield Case("one_vs_rest", multiclass.OneVsRestClassifier(logistic), d.x, d.four)
    yield Case("gaussian_bayes", naive_bayes.GaussianNB(), d.x, d.four)
    yield Case("multinomial_bayes", naive_bayes.MultinomialNB(), d.counts, d.four)
    yield Case("bernoulli_bayes", naive_bayes.BernoulliNB(), d.x, d.names)
    yield Case("categorical_bayes", naive_bayes.CategoricalNB(), d.counts, d.two)
    yield Case("discriminant", discriminant_analysis.QuadraticDiscriminantAnalysis(), d.x, d.two)
    yield Case("perceptron", neural_network.MLPClassifier((8,), solver="lbfgs"), d.x, d.four)
    yield Case("neighbours", neighbors.KNeighborsClassifier(), d.x, d.four)
    weighted = neighbors.KNeighborsClassifier(weights="distance")
    yield Case("neighbours_cdist", weighted, d.x, d.names, {"optim": "cdist"})


def regressors(d: Data) -> Iterator[Case]:
    yield Case("linear", linear_model.LinearRegression(), d.x, d.targets)
    yield Case("bayesian_ridge", linear_model.BayesianRidge(), d.wide, d.target)
    yield Case("poisson", linear_model.PoissonRegressor(), d.x, np.abs(d.target))
    yield Case("svr", svm.SVR(), d.x, d.target)
    yield Case("nu_svr_linear", svm.NuSVR(kernel="linear"), d.x, d.target)
    yield Case("forest_regressor", ensemble.RandomForestRegressor(10), d.x, d.targets)
    yield Case("ada_boost_regressor", ensemble.AdaBoostRegressor(n_estimators=5), d.x, d.target)
    yield Case("neighbours_regressor", neighbors.KNeighborsRegressor(p=1), d.wide, d.target)
    nearest = neighbors.KNeighborsRegressor()
    yield Case("neighbours_regressor_cdist", nearest, d.wide, d.target, {"optim": "cdist"})
    kernel = gaussian_process.kernels.RBF(2.0) + gaussian_process.kernels.RationalQuadratic()
    process = gaussian_process.GaussianProcessRegressor(kernel, alpha=0.1, optimizer=None)
    yield Case("process", process, d.wide, d.target)
    yield Case("process_cdist", process, d.wide, d.target, {"optim": "cdist"})
    yield Case("least_squares", cross_decomposition.PLSRegression(), d.x, d.targets)
    yield Case("multi_output", multioutput.MultiOutputRegressor(svm.SVR()), d.x, d.targets)


def unsupervised(d: Data) -> Iterator[Case]:
    yield Case("k_means", cluster.KMeans(4), d.x)
    yield Case("mixture", mixture.GaussianMixture(3), d.x, options={"score_samples": True})
    yield Case("bayesian_mixture", mixture.BayesianGaussianMixture(n_components=3), d.wide)
    yield Case("pca", decomposition.PCA(3, whiten=True), d.x)
    yield Case("truncated_svd", decomposition.TruncatedSVD(3), d.wide)
    yield Case("kernel_pca", decomposition.KernelPCA(3, kernel="rbf"), d.x)
    isolation = ensemble.IsolationForest(n_estimators=4)
    yield Case("isolation_forest", isolation, d.x, opsets={"": OPSET, "ai.onnx.ml": 3})
    yield Case("one_class_svm", svm.OneClassSVM(), d.x)
    yield Case("outlier_factor", neighbors.LocalOutlierFactor(5, novelty=True), d.x)


def preprocessors(d: Data) -> Iterator[Case]:
    p, chain = preprocessing, pipeline.make_pipeline
    yield Case("scalers", chain(p.StandardScaler(), p.MinMaxScaler(), p.Normalizer()), d.x)
    yield Case("scalers_f64", chain(p.RobustScaler(), p.MaxAbsScaler()), d.wide)
    yield Case("polynomial", p.PolynomialFeatures(), d.x)
    yield Case("power", p.PowerTransformer(), d.x)
    yield Case("bins", p.KBinsDiscretizer(3, encode="onehot-dense", strategy="uniform"), d.x)
    yield Case("imputer", chain(impute.SimpleImputer(), p.Binarizer()), d.holed)
    yield Case("neighbours_imputer", impute.KNNImputer(), d.holed)
    yield Case("one_hot", p.OneHotEncoder(handle_unknown="ignore"), d.words)
    yield Case("ordinal", p.OrdinalEncoder(), d.counts)
    yield Case("best_features", feature_selection.SelectKBest(k=3), d.x, d.four)
    parts = [("scaled", p.StandardScaler(), [0, 2]), ("reduced", decomposition.PCA(2), [1, 3, 4])]
    columns = compose.ColumnTransformer(parts, remainder="passthrough")
    yield Case("columns", chain(columns, linear_model.LogisticRegression()), d.x, d.four)
    yield Case("counts", text.CountVectorizer(ngram_range=(1, 2)), d.lines, options=LOCALE)
    characters = text.CountVectorizer(analyzer="char", ngram_range=(2, 2))
    yield Case("characters", characters, d.lines, options=LOCALE)
    weighted = chain(text.TfidfVectorizer(stop_words=["the", "of"]), naive_bayes.MultinomialNB())
    options = {"tfidfvectorizer__locale": LOCALE["locale"]}
    yield Case("tf_idf", weighted, d.lines, d.four, options)
    yield Case("hasher", feature_extraction.FeatureHasher(16, input_type="string"), d.words)
    yield Case("dicts", feature_extraction.DictVectorizer(), d.dicts)


def input_type(x: Any) -> Any:
    if isinstance(x, list):
        return types.DictionaryType(types.StringTensorType([1]), types.FloatTensorType([1]))
    tensor_types = {
        "float32": types.FloatTensorType,
        "float64": types.DoubleTensorType,
        "int64": types.Int64TensorType,
        "object": types.StringTensorType,
    }
    return tensor_types[x.dtype.name]([None, *x.shape[1:]])


def convert(case: Case) -> tuple[str, bytes, list[dict[str, Any]]]:
    np.random.seed(0)  # scikit-learn draws from it wherever an estimator has no seed
    estimator = clone(case.estimator)
    estimator.fit(case.x[TRAINING], None if case.y is None else case.y[TRAINING])
    model = convert_sklearn(
        estimator,
        initial_types=[("x", input_type(case.x))],
        options=case.options or None,
        target_opset=case.opsets,
    )
    # A map is one row, so its feeds differ in their keys instead.
    rows = [batch.start if isinstance(case.x, list) else batch for batch in BATCHES]
    return case.name, model.SerializeToString(), [{"x": case.x[row]} for row in rows]


def models() -> Iterator[tuple[str, bytes, list[dict[str, Any]]]]:
    """Each model's name, its serialised form, and two feeds of different sizes."""
    data = Data()
    for family in (classifiers, regressors, unsupervised, preprocessors):
        yield from map(convert, family(data))
