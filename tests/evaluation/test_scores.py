import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics
from sklearn.utils import resample

from crrn_cli.evaluation.scores import Scores, count_confusion
from tests.support import save, scene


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
    assert summary["classes"][0] == {
        "name": "0",
        "pixels": 0,
    } | dict.fromkeys(["accuracy", "iou", "precision", "dice"])


def test_a_huge_image_is_counted_exactly():
    ids = np.ones(2**24 + 5, np.uint8)
    assert count_confusion(ids, ids, 2)[1, 1] == 2**24 + 5


def test_dice_precision_each_image_and_the_interval_agree_with_scikit_learn(crrn):
    random, truths, guesses = np.random.default_rng(0), [], []
    for seed in range(12):
        truths.append(scene(seed)[1].clip(max=1 + seed % 2))
        wrong = random.random((64, 96)) < random.uniform(0, 0.6)
        guesses.append(np.where(wrong, random.integers(0, 4, (64, 96), np.uint8), truths[-1]))
        truths[-1][:5] = 255
        save(f"in/images/{seed:02}.png", scene(seed)[0])
        save(f"in/masks/{seed:02}.png", truths[-1])
        save(f"theirs/{seed:02}.png", guesses[-1])
    crrn("prepare", "in", "--test-share", 0)
    scores = crrn("eval", "--masks", "theirs", "--split", "train", "--json").json
    truths, guesses = (np.array(each)[:, 5:].reshape(12, -1) for each in (truths, guesses))
    precision, _, dice, _ = metrics.precision_recall_fscore_support(
        truths.ravel(), guesses.ravel(), labels=range(3), average=None
    )
    assert [entry["precision"] for entry in scores["classes"]] == pytest.approx(precision)
    assert [entry["dice"] for entry in scores["classes"]] == pytest.approx(dice)
    assert scores["dice"] == pytest.approx(dice.mean())
    for image, truth, guess in zip(scores["per_image"], truths, guesses, strict=True):
        assert image["pa"] == pytest.approx(metrics.accuracy_score(truth, guess))
        assert image["miou"] == pytest.approx(
            metrics.jaccard_score(truth, guess, labels=np.unique(truth), average="macro")
        )
    matrices = [metrics.confusion_matrix(*each, labels=range(4)) for each in zip(truths, guesses, strict=True)]
    cells = np.indices((4, 4)).reshape(2, -1)
    draws = (sum(resample(matrices, random_state=seed)).ravel() for seed in range(400))
    mious = [metrics.jaccard_score(*cells, labels=range(3), average="macro", sample_weight=each) for each in draws]
    assert scores["intervals"]["miou"] == pytest.approx(np.quantile(mious, [0.025, 0.975]), abs=0.02)
