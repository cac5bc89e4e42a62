"""Synthesizes a missed grasp and its retry from a successful grasp, since few demonstrations show one.

The gripper closes fully, the approach plays backward with the object still in place, the gripper opens, and the
demonstration resumes. Rows are those of the pause-free path.
"""

from dataclasses import replace

import numpy as np

from sayso_runtime.common.arrays import FloatArray
from sayso_train.data.episodes import Episode
from sayso_train.data.recordings import interpolate_rows
from sayso_train.models.visuomotor.keyframes import MIN_GRASP_OBSTRUCTION, KeyframeFinder

_LIFT_ROW_COUNT = 16
_RETREAT_FRACTION = 0.7
"""The arm retreats by this fraction of its motion in the `_LIFT_ROW_COUNT` rows after the grasp."""
_RETREAT_ROW_COUNT = 12
_HOVER_ROW_COUNT = 8
_OPENING_ROW_RANGE = (8, 17)
"""From the start of the retreat."""
_SERVO_LAG_ROW_COUNT = 3
_STALL_PROBABILITY = 0.5


def synthesize_retry(
    episode: Episode, finder: KeyframeFinder, waypoint_count: int, rng: np.random.Generator
) -> Episode | None:
    """`episode` has encoded frames. Returns None if it has no grasp."""
    grasps = [stroke for stroke in finder.find_strokes(episode) if stroke.is_grasp]
    if not grasps:
        return None
    gripper, start_row, end_row, direction, _ = grasps[rng.integers(len(grasps))]
    goals, tick_rows = episode.pause_free_path
    arm_path = finder.get_arm_path(goals)
    lift_distance = np.linalg.norm(arm_path[min(end_row + _LIFT_ROW_COUNT, len(goals) - 1)] - arm_path[end_row])
    distances = np.linalg.norm(arm_path[:start_row] - arm_path[start_row], axis=1)
    hover_row = int(np.flatnonzero(distances > _RETREAT_FRACTION * lift_distance).max(initial=0))
    retreat_start = min(end_row + _SERVO_LAG_ROW_COUNT, len(goals) - 1)
    retreat_rows = np.interp(
        range(_RETREAT_ROW_COUNT + _HOVER_ROW_COUNT), (0, _RETREAT_ROW_COUNT), (start_row, hover_row)
    )
    retreat = slice(retreat_start, retreat_start + len(retreat_rows))
    source_rows = np.concatenate([np.arange(retreat_start), retreat_rows, np.arange(hover_row, len(goals))])
    new_goals = _sample_rows(goals, source_rows)
    closed_goal = goals[retreat_start, gripper]
    opening = np.interp(range(len(retreat_rows)), _OPENING_ROW_RANGE, (0, 1))
    new_goals[retreat, gripper] += (closed_goal - new_goals[retreat, gripper]) * (1 - opening**2 * (3 - 2 * opening))

    # The observations show a hesitant rollout, while the goals remain those of a prompt one.
    new_rows = np.arange(rng.uniform(0, 1), len(source_rows) - 1 + waypoint_count, waypoint_count)
    new_rows = new_rows.clip(max=len(source_rows) - 1)
    can_stall = (new_rows >= retreat.start) & (new_rows < retreat.stop - _SERVO_LAG_ROW_COUNT)
    new_rows = new_rows.repeat(np.where(can_stall, rng.geometric(1 - _STALL_PROBABILITY, len(new_rows)), 1))
    is_retreating = (new_rows >= retreat.start) & (new_rows < retreat.stop)
    is_empty = (new_rows > start_row) & (new_rows < retreat.stop + _SERVO_LAG_ROW_COUNT)
    observed_rows = _sample_rows(source_rows[:, None], new_rows)[:, 0] + _SERVO_LAG_ROW_COUNT * is_retreating
    observed_rows[is_empty] = observed_rows[is_empty].clip(max=start_row + _SERVO_LAG_ROW_COUNT)
    ticks = np.interp(observed_rows, tick_rows, range(len(tick_rows)))
    joints = _sample_rows(episode.joints, ticks)
    joints[is_empty, gripper] = _sample_rows(new_goals, new_rows[is_empty] - _SERVO_LAG_ROW_COUNT)[:, gripper]
    still_closed_ticks = np.flatnonzero(is_retreating)[: rng.integers(is_retreating.sum() + 1)]
    jaw_gap = rng.random() ** 2 * MIN_GRASP_OBSTRUCTION * finder.half_ranges[gripper]
    joints[still_closed_ticks, gripper] = closed_goal - direction * jaw_gap
    return replace(
        episode,
        joints=joints,
        vision=_sample_rows(episode.vision, ticks),
        goals=_sample_rows(new_goals, new_rows),
        frames=None,
        load=None,
        pause_free_goals=new_goals,
        pause_free_indices=new_rows.astype(np.float32),
    )


def _sample_rows(rows: FloatArray, fractional_indices: np.typing.NDArray[np.floating]) -> FloatArray:
    return interpolate_rows(fractional_indices.astype(float), np.arange(len(rows), dtype=float), rows)
