"""Rollouts of an action-chunking policy on sayso's evaluation scenes. As in LeRobot, no guard limits the goals."""

import random

import numpy as np
from schema import FPS, IMAGE_KEYS, STATE_KEY, TASK_KEY

from sayso_bridge.emulator.emulated_robot import STEP_S
from sayso_runtime.recording.episode_store import RECORDING_UNITS
from sayso_runtime.sim.camera import SimulatedCamera
from sayso_runtime.sim.so101.world import So101World
from sayso_runtime.sim.world import ENCODER_NOISE_COUNTS
from sayso_train.tasks.simulated_recording import SimulatedRecorder
from sayso_train.tasks.so101 import conditions
from sayso_train.tasks.so101.definitions import PickAndPlace
from sayso_train.tasks.so101.demonstrator import Demonstrator

TEMPORAL_ENSEMBLE = "ensemble"
"""An `action_steps` value: query at every frame and average the chunks (arXiv 2304.13705, algorithm 2)."""
_ENSEMBLE_COEFFICIENT = 0.01


class SimulatedArm(SimulatedRecorder):
    """The servos on which the demonstrations were recorded, commanded at FPS in the dataset's units."""

    def __init__(self, layout, rng):
        super().__init__(So101World, layout)
        self._rng = rng
        self._converters = So101World.robot.make_unit_converters(RECORDING_UNITS)
        self._physics_step_count = 0
        self.frame_count = 0
        for goals in Demonstrator(self.world, rng).settle_at_start():
            self.apply_goals(goals)

    def read_state(self):
        counts = self._rng.normal([motor.angle for motor in self._motors], ENCODER_NOISE_COUNTS).round()
        pairs = zip(self._converters, counts, strict=True)
        return np.float32([converter.from_counts(value) for converter, value in pairs])

    def apply_action(self, action):
        """Hold the goals until the next frame."""
        for motor, converter, value in zip(self._motors, self._converters, action.tolist(), strict=True):
            motor.goal = converter.to_counts(value)
        self.frame_count += 1
        while self._physics_step_count < round(self.frame_count / FPS / STEP_S):
            for motor in self._motors:
                motor.step_controller(STEP_S)
            self.world.step_physics(STEP_S)
            self._physics_step_count += 1


class Rollout:
    """The scene, the instruction and the initial light are those of `so101.evaluation.run_rollout`."""

    def __init__(self, seed, scene_index, condition, action_steps, timeout_s):
        rng = random.Random(f"evaluation {seed} {scene_index}")
        cube_index = scene_index % len(So101World.default_colors)
        layout, self._move_destination = conditions.sample_scene(condition, cube_index, rng)
        simulation_seed = rng.getrandbits(32)
        self._arm = SimulatedArm(layout, np.random.default_rng(simulation_seed))
        world = self._arm.world
        self._camera = SimulatedCamera(world.get_cuboids, So101World.select_camera_models(IMAGE_KEYS), simulation_seed)
        self._task = PickAndPlace(world, layout, cube_index)
        self._other_task = PickAndPlace(world, layout, self._task.other_index)
        self._action_steps = action_steps
        self._timeout_s = timeout_s
        self._chunks = []
        self.result = None

    def get_observation(self):
        images = dict(zip(IMAGE_KEYS.values(), self._camera.get_observation(0), strict=True))
        one_hot = np.eye(len(So101World.default_colors), dtype=np.float32)[self._task.index]
        return {STATE_KEY: self._arm.read_state(), TASK_KEY: one_hot, **images}

    def execute_chunk(self, chunk):
        """ACT has no `done`, so the first frame that meets the success criteria sets `result`, as does the timeout."""
        for action in self._select_actions(chunk):
            self._arm.apply_action(action)
            self._task.observe_world()
            self._other_task.observe_world()
            if self._move_destination:
                conditions.move_cube_on_approach(self._task, self._move_destination)
            duration_s = self._arm.frame_count / FPS
            if self._task.has_succeeded() or duration_s >= self._timeout_s:
                self.result = {"outcome": self._classify_outcome(), "duration_s": round(duration_s, 2)}
                return

    def _select_actions(self, chunk):
        if self._action_steps != TEMPORAL_ENSEMBLE:
            return chunk[: int(self._action_steps)]
        self._chunks = [*(previous[1:] for previous in self._chunks if len(previous) > 1), chunk]
        weights = np.exp(-_ENSEMBLE_COEFFICIENT * np.arange(len(self._chunks)))
        return [np.average([remaining[0] for remaining in self._chunks], axis=0, weights=weights)]

    def _classify_outcome(self):
        if self._task.has_succeeded():
            return "succeeded"
        if self._task.has_lifted_cube:
            return "not delivered"
        return "wrong cube" if self._other_task.has_lifted_cube else "not grasped"


def run_rollouts(rollouts, predict_chunks):
    """Advance the rollouts together, so that the policy receives batches."""
    while active_rollouts := [rollout for rollout in rollouts if rollout.result is None]:
        observations = [rollout.get_observation() for rollout in active_rollouts]
        batch = {key: np.stack([observation[key] for observation in observations]) for key in observations[0]}
        for rollout, chunk in zip(active_rollouts, predict_chunks(batch), strict=True):
            rollout.execute_chunk(chunk)
    return [rollout.result for rollout in rollouts]
