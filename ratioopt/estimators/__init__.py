"""scikit-learn estimators on top of the ratio problems."""

from ratioopt._core.stored import publish
from ratioopt.estimators._kernel_kmeans import OrthogonalKernelKMeans
from ratioopt.estimators._kernel_metric import KernelMetricLearner
from ratioopt.estimators._lda import TraceRatioLDA
from ratioopt.estimators._linear import mahalanobis_distance
from ratioopt.estimators._metric import RobustMetricLearner
from ratioopt.estimators._pairs import PairClassifier

__all__ = [
    "KernelMetricLearner",
    "OrthogonalKernelKMeans",
    "PairClassifier",
    "RobustMetricLearner",
    "TraceRatioLDA",
    "mahalanobis_distance",
]

publish(globals())
