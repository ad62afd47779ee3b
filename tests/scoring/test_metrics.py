import numpy as np
import pytest

from histocl.scoring import metrics


def test_auroc_of_one_class_is_undefined():
    zeros = np.zeros(3, int)
    found = metrics.class_scores(zeros, zeros, np.full((3, 2), 0.5), np.ones((1, 3)))
    assert metrics.plain_value(found["auroc"]) is None
    assert metrics.mean_of_defined([None, 0.5, 1.0]) == 0.75
    assert metrics.mean_of_defined([None]) is None


def test_calibration_error_by_hand():
    confidence, right = np.array([1.0, 0.92, 0.55, 0.55]), np.array([True, False, True, True])
    expected = 2 / 4 * (0.96 - 0.5) + 2 / 4 * (1 - 0.55)
    assert metrics.calibration_error(confidence, right) == pytest.approx(expected)


def test_transfer_by_hand():
    matrix = [[0.7, 0.4, None], [0.9, 0.8, None], [0.5, 0.7, 1.0]]
    assert metrics.transfer(matrix, [0.5, 0.3, 0.5]) == pytest.approx(
        {"backward_transfer": -0.15, "forgetting": 0.25, "forward_transfer": 0.1}
    )
    assert set(metrics.transfer([[0.9]], [0.5]).values()) == {None}
