"""Keyframes and synthetic retries, on a pick-and-place motion of two arm joints and a gripper."""

import numpy as np
import pytest

from sayso_train.data.episodes import Episode
from sayso_train.data.recordings import interpolate_rows
from sayso_train.models.visuomotor.keyframes import KeyframeFinder
from sayso_train.models.visuomotor.retries import synthesize_retry

ROWS_PER_SEGMENT = 16
ROWS_PER_TICK = 4
OPEN = 1.0
CLOSED = -1.0
OBJECT_WIDTH = -0.4
FINDER = KeyframeFinder([2], np.ones(3, np.float32))
HOME = (0.0, 1.0, CLOSED)


def make_grasp_poses(x):
    return [(x, 0.0, OPEN), (x, -1.0, OPEN), (x, -1.0, CLOSED), (x, 0.0, CLOSED)]


PLACE_POSES = [(-0.8, 0.0, CLOSED), (-0.8, -0.9, CLOSED), (-0.8, -0.9, OPEN), (-0.8, 0.0, OPEN), HOME]


def make_episode(poses, held_segments):
    """The gripper stops at OBJECT_WIDTH in `held_segments`. The vision feature is the arm's height."""
    segments = np.arange((len(poses) - 1) * ROWS_PER_SEGMENT + 1) / ROWS_PER_SEGMENT
    goals = interpolate_rows(segments, np.arange(len(poses)), np.array(poses))
    joints = goals.copy()
    is_held = np.isin(segments.astype(int), held_segments)
    joints[is_held, 2] = joints[is_held, 2].clip(min=OBJECT_WIDTH)
    tick_rows = np.arange(0, len(goals), ROWS_PER_TICK)
    return Episode(
        "episode",
        ("pick",),
        joints[tick_rows],
        joints[tick_rows, 1:2],
        pause_free_goals=goals,
        pause_free_indices=tick_rows.astype(np.float32),
    )


def get_distinct_positions(keyframes):
    positions = keyframes[:, :2]
    return positions[np.r_[True, np.diff(positions, axis=0).any(axis=1)]]


def test_keyframes_are_grasp_release_and_end_but_not_opening_in_transit():
    labels = FINDER.label_ticks(make_episode([HOME, *make_grasp_poses(0.5), *PLACE_POSES], range(2, 7)))
    np.testing.assert_allclose(get_distinct_positions(labels.keyframes), [(0.5, -1), (-0.8, -0.9), (0, 1)], atol=0.07)
    assert (labels.weights == 1).all()


def test_missed_grasp_is_no_keyframe_and_only_its_recovery_is_imitated():
    poses = [HOME, *make_grasp_poses(0.3), *make_grasp_poses(0.5), *PLACE_POSES]
    labels = FINDER.label_ticks(make_episode(poses, range(6, 11)))
    np.testing.assert_allclose(get_distinct_positions(labels.keyframes), [(0.5, -1), (-0.8, -0.9), (0, 1)], atol=0.07)
    assert labels.weights[:10].max() < 0.1
    assert (labels.weights[12:] == 1).all()


def test_empty_closing_far_from_grasp_is_imitated():
    poses = [HOME, *make_grasp_poses(-0.4), *make_grasp_poses(0.5), *PLACE_POSES]
    labels = FINDER.label_ticks(make_episode(poses, range(6, 11)))
    np.testing.assert_allclose(labels.keyframes[0, :2], (-0.4, -1), atol=0.07)
    assert (labels.weights == 1).all()


@pytest.mark.parametrize("seed", range(20))
def test_retry_lifts_empty_gripper_and_grasps_again_on_demonstrated_path(seed):
    episode = make_episode([HOME, *make_grasp_poses(0.5), *PLACE_POSES], range(2, 7))
    retry = synthesize_retry(episode, FINDER, ROWS_PER_TICK, np.random.default_rng(seed))
    closings = [stroke for stroke in FINDER.find_strokes(retry) if stroke.direction < 0]
    assert [stroke.is_grasp for stroke in closings] == [False, True]
    between = retry.pause_free_goals[closings[0].end_row : closings[1].start_row]
    assert between[between[:, 2] < CLOSED + 0.1, 1].max() > -0.6  # It rises before it opens.
    assert between[:, 2].max() == pytest.approx(OPEN)
    np.testing.assert_allclose(between[:, 0], 0.5)
    np.testing.assert_allclose(retry.vision[:, 0], retry.joints[:, 1])
    np.testing.assert_allclose(retry.joints[-1], HOME)
    assert (FINDER.label_ticks(retry).weights == 1).all()


def test_no_retry_is_synthesized_without_grasp():
    episode = make_episode([HOME, *make_grasp_poses(0.5), *PLACE_POSES], [])
    assert synthesize_retry(episode, FINDER, ROWS_PER_TICK, np.random.default_rng(0)) is None
