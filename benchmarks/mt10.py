# /// script
# requires-python = ">=3.14,<3.15"
# dependencies = ["metaworld==3.1.2", "pyarrow>=27.0", "sayso"]
#
# [tool.uv.sources]
# sayso = { path = "..", editable = true }
# ///
"""Meta-World MT10 from pixels, with one policy that is told the task in words: `uv run benchmarks/mt10.py`.

Each task has 35 successful demonstrations by its scripted expert. The policy gets one corner camera, the hand's
position and the gripper's opening, as in LeRobot's Meta-World environment, and no object or goal coordinates. The
dataset also has the gripper's camera: `--train-arguments --cameras corner,gripper` adds it.

An episode succeeds if Meta-World sets its success flag within 500 steps. Demonstrations, tuning and scoring draw their
object and goal positions from disjoint seeds.

The tick is 4 control steps, or 50 ms. The hand's setpoint moves up to 4 cm in that time, and the experts align with an
object to about 2 cm, so a longer tick leaves few observations for a grasp. The dataset has one row per tick.
"""

import os
import sys

# MuJoCo and Mesa read these variables when they are loaded.
if sys.platform == "linux":
    os.environ.setdefault("MUJOCO_GL", "egl")
    os.environ.setdefault("LP_NUM_THREADS", "0")

import time
import warnings
from contextlib import closing
from functools import cache, cached_property
from itertools import islice, pairwise
from typing import NamedTuple

import metaworld
import mujoco
import numpy as np
from metaworld.policies import ENV_POLICY_MAP

from lerobot_writer import Demonstration, write_dataset
from outside import (
    SEED_RANGES,
    execute_tick,
    format_success_rate,
    load_or_train_policy,
    make_parser,
    parse_options,
    run_policy,
)

INSTRUCTIONS = {
    "reach-v3": "reach the goal",
    "push-v3": "push the puck to the goal",
    "pick-place-v3": "lift the puck to the goal",
    "door-open-v3": "open the door",
    "drawer-open-v3": "open the drawer",
    "drawer-close-v3": "close the drawer",
    "button-press-topdown-v3": "press the button",
    "peg-insert-side-v3": "insert the peg into the hole",
    "window-open-v3": "open the window",
    "window-close-v3": "close the window",
}
MUJOCO_CAMERA_NAMES = {"corner": "corner4", "gripper": "gripperPOV"}
"""corner4 is corner2 at the position, closer to the table, to which LeRobot and TD-MPC2 move it."""
FRAME_SIZE = (192, 144)
"""At 96x72 a goal marker is 2 pixels wide. Downscaling from twice that size preserves its subpixel position."""
DEMONSTRATIONS_PER_TASK = 35
VARIATIONS_PER_BENCHMARK_SEED = 50
CONTROL_RATE_HZ = 80
STEPS_PER_TICK = 4
STEPS_AFTER_SUCCESS = 20
"""Without them a demonstration would end on the boundary of the success region."""

JOINT_NAMES = ("x", "y", "z", "gripper")
JOINT_OFFSETS = np.array([0.0, 0.6, 0.2, 0.5])
JOINT_SCALES = np.array([0.6, 0.6, 0.6, 1.0])
"""The offsets and scales normalize the hand's position in meters, and the gripper's opening from 0 to 1."""
GOAL_OFFSET_PER_ACTION = np.array([0.1, 0.1, 0.1, -0.5]) / JOINT_SCALES
"""An action is a velocity, so it follows a goal by proportional control: goal - joints = this * action.

At 10 cm per unit the gain is that of the push and pick-place experts. A positive action closes the gripper.
"""


class RolloutResult(NamedTuple):
    is_success: bool
    step_count: int
    repeated_instruction_count: int


@cache
def sample_variations(task_name, benchmark_seed):
    return metaworld.MT1(task_name, seed=benchmark_seed).train_tasks


class MetaWorldSimulator:
    """One task. It is reused across episodes, since its model and its renderer are slow to create."""

    control_rate_hz = CONTROL_RATE_HZ

    def __init__(self, task_name):
        self.task_name = task_name
        self.environment = metaworld.ALL_V3_ENVIRONMENTS[task_name]()

    def start_episode(self, seed):
        environment = self.environment
        benchmark_seed, variation_index = divmod(seed, VARIATIONS_PER_BENCHMARK_SEED)
        environment.set_task(sample_variations(self.task_name, benchmark_seed)[variation_index])
        self.observation, _ = environment.reset()
        # Otherwise the first frame would show the goal marker, and some objects, where the model last had them.
        mujoco.mj_kinematics(environment.model, environment.data)
        self.is_success = False
        self.step_count = 0

    @property
    def is_finished(self):
        return self.is_success or self.step_count >= self.environment.max_path_length

    def get_joints(self):
        return (self.observation[: len(JOINT_NAMES)] - JOINT_OFFSETS) / JOINT_SCALES

    def render_frames(self, camera_names):
        frames = {}
        for name in camera_names:
            self._renderer.update_scene(self.environment.data, MUJOCO_CAMERA_NAMES[name])
            frames[name] = self._renderer.render()
        return frames

    def apply_goal(self, goal):
        action = np.clip((goal - self.get_joints()) / GOAL_OFFSET_PER_ACTION, -1, 1)
        self.observation, _, _, _, info = self.environment.step(action)
        self.is_success |= bool(info["success"])
        self.step_count += 1

    def close(self):
        if renderer := vars(self).pop("_renderer", None):
            renderer.close()
        self.environment.close()

    @cached_property
    def _renderer(self):
        model = self.environment.model
        model.vis.quality.offsamples = 0
        model.vis.quality.shadowsize = 0
        renderer = mujoco.Renderer(model, width=FRAME_SIZE[0], height=FRAME_SIZE[1])
        renderer.scene.flags[mujoco.mjtRndFlag.mjRND_SHADOW] = False
        renderer.scene.flags[mujoco.mjtRndFlag.mjRND_REFLECTION] = False
        return renderer


def compute_expert_goal(simulator, expert):
    # The experts warn about actions beyond ±1, and some modify the observation in place.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        action = expert.get_action(simulator.observation.copy())
    return simulator.get_joints() + GOAL_OFFSET_PER_ACTION * np.clip(action, -1, 1)


def record_demonstration(simulator, seed, camera_names):
    """Returns None if the expert fails."""
    expert = ENV_POLICY_MAP[simulator.task_name]()
    simulator.start_episode(seed)
    goal = simulator.get_joints()
    rows = [(goal, goal, simulator.render_frames(camera_names))]
    successful_step_count = 0
    while simulator.step_count < simulator.environment.max_path_length:
        goal = compute_expert_goal(simulator, expert)
        simulator.apply_goal(goal)
        successful_step_count += simulator.is_success
        if simulator.step_count % STEPS_PER_TICK == 0:
            rows.append((simulator.get_joints(), goal, simulator.render_frames(camera_names)))
            if successful_step_count > STEPS_AFTER_SUCCESS:
                joints, goals, frames = zip(*rows, strict=True)
                return Demonstration(INSTRUCTIONS[simulator.task_name], np.array(joints), np.array(goals), list(frames))
    return None


def record_demonstrations(simulator, camera_names):
    """Yields the seed and the demonstration of each of the expert's first successes."""
    attempts = ((seed, record_demonstration(simulator, seed, camera_names)) for seed in SEED_RANGES["demonstration"])
    return islice(((seed, result) for seed, result in attempts if result), DEMONSTRATIONS_PER_TASK)


def iterate_simulators(task_names):
    for task_name in task_names:
        with closing(MetaWorldSimulator(task_name)) as simulator:
            yield simulator


def generate_dataset(dataset_directory):
    demonstrations = (
        demonstration
        for simulator in iterate_simulators(INSTRUCTIONS)
        for _, demonstration in record_demonstrations(simulator, MUJOCO_CAMERA_NAMES)
    )
    write_dataset(dataset_directory, demonstrations, JOINT_NAMES, CONTROL_RATE_HZ // STEPS_PER_TICK)


def replay_goals(simulator, seed, goals):
    """Execute a demonstration's rows as a policy's targets. Returns True if the episode succeeds."""
    simulator.start_episode(seed)
    for previous_goal, goal in pairwise(goals):
        execute_tick(simulator, previous_goal, [goal], STEPS_PER_TICK)
    return simulator.is_success


def run_rollout(policy, simulator, seed):
    simulator.start_episode(seed)
    repeated_instruction_count = run_policy(policy, simulator, INSTRUCTIONS[simulator.task_name])
    return RolloutResult(simulator.is_success, simulator.step_count, repeated_instruction_count)


def print_replay_results(task_names):
    for simulator in iterate_simulators(task_names):
        demonstrations = dict(record_demonstrations(simulator, camera_names=()))
        successes = [replay_goals(simulator, seed, result.goals) for seed, result in demonstrations.items()]
        print(
            f"{simulator.task_name}: the expert needed {max(demonstrations) + 1} attempts; "
            f"replay succeeded {format_success_rate(successes)}",
            flush=True,
        )


def print_result_row(label, results, cpu_s):
    successes, step_counts, repeated_instruction_counts = zip(*results, strict=True)
    print(
        f"| {label} | {format_success_rate(successes)} | {np.mean(step_counts):.0f} "
        f"| {np.mean(repeated_instruction_counts):.1f} | {cpu_s / len(results):.2f} |",
        flush=True,
    )


def print_rollout_results(policy, task_names, seeds):
    print(f"Seeds {seeds[0]} to {seeds[-1]}. The last three columns are means per episode.")
    print("| Task | Succeeded | Steps | Repeated instructions | CPU-seconds |")
    all_results = []
    start_cpu_s = time.process_time()
    for simulator in iterate_simulators(task_names):
        task_start_cpu_s = time.process_time()
        results = [run_rollout(policy, simulator, seed) for seed in seeds]
        print_result_row(simulator.task_name, results, time.process_time() - task_start_cpu_s)
        all_results += results
    print_result_row("all", all_results, time.process_time() - start_cpu_s)


def main():
    parser = make_parser(__doc__, "mt10", default_episode_count=50)
    parser.add_argument(
        "--tasks", nargs="+", choices=INSTRUCTIONS, default=INSTRUCTIONS, metavar="TASK", help="Evaluate only these."
    )
    parser.add_argument("--replay", action="store_true", help="Replay the experts' goals at the tick, and exit.")
    options = parse_options(parser)
    if options.replay:
        print_replay_results(options.tasks)
        return
    if not options.bundle and not options.dataset.exists():
        generate_dataset(options.dataset)
    if not options.dataset_only:
        policy = load_or_train_policy(options, "--tick", STEPS_PER_TICK / CONTROL_RATE_HZ, "--cameras", "corner")
        print_rollout_results(policy, options.tasks, options.seeds)


if __name__ == "__main__":
    main()
