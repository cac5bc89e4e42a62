"""`Episode` and `Dataset`, which every reader and built-in task produces."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sayso_bridge.robot.units import Units
from sayso_runtime.common.arrays import FloatArray, ImageArray
from sayso_runtime.language.grammar import Tokens


@dataclass(frozen=True)
class Episode:
    """A task and its demonstrated motion, with one row per tick from the start of the motion."""

    name: str
    task_tokens: Tokens
    joints: FloatArray
    vision: FloatArray
    """Vision features. If there are `frames`, it has no columns until a model has encoded them."""
    frames: ImageArray | None = None
    """RGB images of shape (tick, camera, height, width, 3)."""
    goals: FloatArray | None = None
    """The goal position sent to the servos for each tick (LeRobot's `action`), if recorded."""
    load: FloatArray | None = None
    aligned_waypoints: FloatArray | None = None
    """For a human demonstration: its time-aligned path, of shape (tick, waypoint, joint)."""
    progress_ticks: FloatArray | None = None
    """For each recorded tick, its fractional tick index in `aligned_waypoints`."""
    pause_free_goals: FloatArray | None = None
    """For a recording: its goals without the pauses, with one row per waypoint interval."""
    pause_free_indices: FloatArray | None = None
    """For each recorded tick, its fractional index in `pause_free_goals`."""
    phase_shifted_copies: tuple[Episode, ...] = ()
    """The same demonstration, sampled at the other phase offsets within the control period."""

    @property
    def commanded_path(self) -> FloatArray:
        return self.joints if self.goals is None else self.goals

    @property
    def target_path(self) -> FloatArray:
        """The imitation target for each tick."""
        return self.commanded_path if self.aligned_waypoints is None else self.aligned_waypoints[:, -1]

    @property
    def pause_free_path(self) -> tuple[FloatArray, FloatArray]:
        """The goals, one row per waypoint, and each tick's index into them. Data with a row per tick is unchanged."""
        if self.pause_free_goals is None or self.pause_free_indices is None:
            return self.commanded_path, np.arange(len(self.joints), dtype=np.float32)
        return self.pause_free_goals, self.pause_free_indices

    @property
    def observations(self) -> FloatArray | ImageArray:
        """The `vision` argument of `Policy.step` for each tick."""
        return self.vision if self.frames is None else self.frames


@dataclass(frozen=True)
class Dataset:
    train_episodes: list[Episode]
    test_episodes: list[Episode]
    """Held out from training."""
    units: Units
    tick_period_s: float | None = None
    """None where the files do not record it."""
    joint_names: tuple[str, ...] | None = None
    camera_names: tuple[str, ...] = ()
    world: str | None = None
    is_vision_disabled: bool = False
    """The data has no vision, and each episode's `vision` is one column of zeros."""
    validates_on_test: bool = False
    """Validate on `test_episodes`: human demonstrations are too few for two held-out splits."""
    spans_deg: tuple[float, ...] | None = None
    capture_sizes: tuple[tuple[int, int] | None, ...] = ()
    """As in `VisionSpec`."""


def hash_episodes(episodes: Sequence[Episode]) -> str:
    """SHA-256 of the training data. Checkpoints store it, so a change here prevents their resumption."""
    digest = hashlib.sha256()
    for episode in episodes:
        for chunk in (
            repr(episode.task_tokens).encode(),
            episode.commanded_path.tobytes(),
            episode.observations[:1].tobytes(),
        ):
            digest.update(chunk)
        digest.update(episode.joints.tobytes() + episode.vision.tobytes())
    return digest.hexdigest()
