import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flatview.evaluation.dataset import split_held_out
from flatview.evaluation.metrics import apply_fitted_gain, compute_scores
from flatview.evaluation.sheets import create_contact_sheet


def test_scores_ignore_the_gain_only_if_it_is_fitted():
    ground_truth = np.random.default_rng(0).uniform(0.2, 0.8, (16, 16, 3)).astype(np.float32)
    np.testing.assert_allclose(apply_fitted_gain(ground_truth / 3, ground_truth), ground_truth, 1e-5)
    assert compute_scores(ground_truth + 0.1, ground_truth, fit_gain=False).psnr == pytest.approx(
        20, abs=1e-3
    )
    assert compute_scores((ground_truth + 0.1) / 3, ground_truth).psnr > 25


def test_contact_sheet_places_grey_and_rgb_cells_below_the_titles():
    rows = [[np.zeros((4, 4), np.float32), np.full((9, 9, 3), (255, 0, 0), np.uint8)]] * 2
    plain = create_contact_sheet(rows, cell_shape=(20, 100))
    assert plain.shape == (44, 204, 3)
    assert plain[30, [0, 101, 104]].tolist() == [[0, 0, 0], [255, 255, 255], [255, 0, 0]]
    titled = create_contact_sheet(rows, ["", "A title that wraps"], (20, 100))
    np.testing.assert_array_equal(titled[-44:], plain)
    assert titled[:-44, :100].min() == 255
    assert titled[26:-44, 104:].min() < 128


@given(st.lists(st.integers(0, 500), max_size=600).filter(lambda items: len(set(items)) > 1))
def test_held_out_items_are_disjoint_from_the_remaining_ones(items):
    remaining, held_out = split_held_out(items)
    assert remaining
    assert 1 <= len(held_out) <= 32
    assert sorted([*set(remaining), *held_out]) == sorted(set(items))
