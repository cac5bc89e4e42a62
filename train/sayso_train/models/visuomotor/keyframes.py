"""Finds a demonstration's keyframes: the poses at which a gripper closes or opens while the arm is nearly still.

The path to an object varies with the demonstrator's pace and detours, but the pose at which it is grasped does not.
The next keyframe is therefore a far less noisy target than the next action, and few demonstrations determine it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.ndimage import find_objects, gaussian_filter1d, label

from sayso_runtime.common.arrays import FloatArray
from sayso_train.data.episodes import Episode

# Distances are in half ranges of a joint, and rows are those of the pause-free path.
_MIN_SPEED_RATIO = 3.0
_MIN_STROKE_TRAVEL = 0.4
_SETTLING_ROW_COUNT = 5
MIN_GRASP_OBSTRUCTION = 0.2
_MISS_DISTANCE_RANGE = (0.05, 0.5)
"""From an empty closing to the grasp after it. A closer one was aimed well, and a farther one had another purpose."""
_MISS_APPROACH_ROW_COUNT = 60
_MISS_WEIGHT = 0.03


class Stroke(NamedTuple):
    gripper_index: int
    start_row: int
    end_row: int
    direction: float
    obstruction: float
    """How far the gripper stayed short of its goal."""

    @property
    def is_grasp(self) -> bool:
        return self.obstruction > MIN_GRASP_OBSTRUCTION


class KeyframeLabels(NamedTuple):
    """One row per tick."""

    keyframes: FloatArray
    """The next one, or else the last pose."""
    weights: FloatArray
    """Near 0 on the approach to a missed grasp, so that only the recovery from it is imitated."""


@dataclass(frozen=True)
class KeyframeFinder:
    gripper_indices: Sequence[int]
    half_ranges: FloatArray

    def get_arm_path(self, goals: FloatArray) -> FloatArray:
        return np.delete(goals / self.half_ranges, self.gripper_indices, axis=1)

    def find_strokes(self, episode: Episode) -> list[Stroke]:
        """In the order in which they end."""
        goals, tick_rows = episode.pause_free_path
        smoothed_goals = gaussian_filter1d(goals, 1.0, axis=0, mode="nearest")
        steps = np.diff(smoothed_goals, axis=0, prepend=smoothed_goals[:1])
        arm_speeds = np.linalg.norm(self.get_arm_path(steps), axis=1)
        strokes = []
        for index in self.gripper_indices:
            for direction in (-1.0, 1.0):
                speeds = direction * steps[:, index] / self.half_ranges[index]
                for (rows,) in find_objects(label(speeds > _MIN_SPEED_RATIO * arm_speeds)[0]):
                    travel = speeds[rows].cumsum()
                    if travel[-1] > _MIN_STROKE_TRAVEL:
                        start_row, end_row = rows.start + np.searchsorted(travel, np.array([0.02, 0.95]) * travel[-1])
                        settled_row = min(end_row + _SETTLING_ROW_COUNT, len(goals) - 1)
                        error = goals[settled_row, index] - np.interp(settled_row, tick_rows, episode.joints[:, index])
                        obstruction = direction * error / self.half_ranges[index]
                        strokes.append(Stroke(index, start_row, end_row, direction, obstruction))
        return sorted(strokes, key=lambda stroke: stroke.end_row)

    def label_ticks(self, episode: Episode) -> KeyframeLabels:
        goals, tick_rows = episode.pause_free_path
        arm_path = self.get_arm_path(goals)
        weights = np.ones_like(tick_rows)
        keyframe_strokes = list[Stroke]()
        for stroke in self.find_strokes(episode):
            for index, earlier in reversed(list(enumerate(keyframe_strokes)) if stroke.is_grasp else []):
                distance = np.abs(arm_path[earlier.end_row] - arm_path[stroke.end_row]).max(initial=0)
                if earlier.is_grasp or earlier.gripper_index != stroke.gripper_index:
                    break
                if earlier.direction == stroke.direction and distance < _MISS_DISTANCE_RANGE[1]:
                    del keyframe_strokes[index:]
                    rows_before = earlier.end_row - tick_rows
                    if distance > _MISS_DISTANCE_RANGE[0]:
                        weights[(rows_before > 3) & (rows_before < _MISS_APPROACH_ROW_COUNT)] = _MISS_WEIGHT
            keyframe_strokes.append(stroke)
        end_rows = [stroke.end_row for stroke in keyframe_strokes]
        return KeyframeLabels(goals[[*end_rows, -1]][np.searchsorted(end_rows, tick_rows)], weights)
