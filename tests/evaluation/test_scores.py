import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from crrn_cli.evaluation.scores import Scores, count_confusion


@given(st.integers(2, 255), st.integers(0, 99))
def test_scores_agree_with_scikit_learn(classes, seed):
    random = np.random.default_rng(seed)
    truth = random.choice([*range(1, classes), 255], (30, 40)).astype(np.uint8)  # class 0 is absent
    predicted = np.where(random.random(truth.shape) < 0.6, truth, random.integers(0, classes, truth.shape)).astype(
        np.uint8
    )
    summary = Scores(tuple(map(str, range(classes))), count_confusion(truth, predicted, classes), 1).summary()
    y, guess = truth[truth != 255], predicted[truth != 255]
    present = {"labels": np.unique(y), "average": "macro"}
    assert summary["pixels"] == len(y)
    assert summary["pa"] == pytest.approx(metrics.accuracy_score(y, guess))
    assert summary["ca"] == pytest.approx(metrics.recall_score(y, guess, **present))
    assert summary["miou"] == pytest.approx(metrics.jaccard_score(y, guess, **present))
    assert summary["classes"][0] == {"name": "0", "pixels": 0, "accuracy": None, "iou": None}


def test_a_huge_image_is_counted_exactly():
    ids = np.ones(2**24 + 5, np.uint8)
    assert count_confusion(ids, ids, 2)[1, 1] == 2**24 + 5
