"""The options, training and rollout loop that the benchmarks in third-party simulators share.

Each of those scripts runs in its own environment, which has only sayso's base install. Training and export use the
`sayso` command of the development environment.

A simulator holds one goal for a whole control step, whereas a policy's target is the goal at the end of its tick. So a
control step takes the interpolated goal at its end, and a dataset row stores the goal of the step that ended at that
row. A policy that reproduces the dataset then reproduces the demonstrated actions, with neither a lead nor a delay.
"""

import argparse
import math
import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import numpy as np

from commands import WORK_DIRECTORY, run_sayso
from sayso_runtime import Policy

SEED_RANGES = {
    "demonstration": range(100_000),
    "scored": range(100_000, 200_000),
    "tuning": range(200_000, 300_000),
}


class Simulator(Protocol):
    """Joints and goals are in the dataset's units."""

    control_rate_hz: int
    is_finished: bool
    """The episode has succeeded, or has reached the benchmark's horizon."""

    def get_joints(self) -> np.ndarray: ...

    def render_frames(self, camera_names: Sequence[str]) -> dict[str, np.ndarray]: ...

    def apply_goal(self, goal: np.ndarray) -> None:
        """Advance one control step."""


def get_steps_per_tick(tick_period_s, control_rate_hz):
    step_count = round(tick_period_s * control_rate_hz)
    if not math.isclose(step_count, tick_period_s * control_rate_hz, rel_tol=1e-6):
        raise ValueError(f"The tick must be a multiple of {1 / control_rate_hz:g} s, but is {tick_period_s:g} s.")
    return step_count


def execute_tick(simulator, previous_goal, waypoints, step_count):
    """Pass `waypoints` at even intervals within `step_count` control steps, unless the episode finishes first."""
    path = np.array([previous_goal, *waypoints])
    for path_index in np.linspace(0, len(waypoints), step_count + 1)[1:]:
        if simulator.is_finished:
            return
        simulator.apply_goal(np.array([np.interp(path_index, range(len(path)), column) for column in path.T]))


def run_policy(policy, simulator, instruction):
    """Step `policy` until the simulator finishes the episode. Returns how often the instruction was repeated.

    Alarms are ignored. If the policy reports `done` or exceeds its tick limit, it is instructed again.
    """
    step_count = get_steps_per_tick(policy.spec.tick_period_s, simulator.control_rate_hz)
    policy.reset()
    goal = simulator.get_joints()
    instruction_count = 0
    while not simulator.is_finished:
        policy.instruct(instruction)
        instruction_count += 1
        for _ in range(policy.spec.max_tick_count):
            frames = simulator.render_frames(policy.spec.vision.camera_names)
            step = policy.step(simulator.get_joints(), frames or None)
            execute_tick(simulator, goal, [*step.waypoints, step.target], step_count)
            goal = step.target
            if step.done or simulator.is_finished:
                break
    return instruction_count - 1


def make_parser(description, benchmark_name, default_episode_count):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    directory = WORK_DIRECTORY / benchmark_name
    parser.add_argument("--dataset", type=Path, default=directory / "dataset", help="Generated if it does not exist.")
    parser.add_argument("--run", type=Path, default=directory / "run", help="The run directory, exported to RUN.sayso.")
    parser.add_argument("--episodes", type=int, default=default_episode_count, help="Per task. Default: %(default)s.")
    parser.add_argument("--seeds", choices=("scored", "tuning"), default="scored", help="The ranges are disjoint.")
    parser.add_argument("--sayso", default=find_training_executable(), help="A `sayso` command with the train extra.")
    modes = parser.add_mutually_exclusive_group()
    modes.add_argument("--bundle", type=Path, help="Evaluate this bundle instead of training one.")
    modes.add_argument("--dataset-only", action="store_true", help="Generate the dataset, and exit.")
    modes.add_argument(
        "--train-arguments",
        nargs=argparse.REMAINDER,
        default=[],
        help="All later arguments are passed to `sayso train`, and override the benchmark's.",
    )
    return parser


def parse_options(parser):
    """Replaces the name in `seeds` with the episodes' seeds."""
    options = parser.parse_args()
    seed_range = SEED_RANGES[options.seeds]
    if not 1 <= options.episodes <= len(seed_range):
        parser.error(f"--episodes must be from 1 to {len(seed_range)}, but is {options.episodes}.")
    options.seeds = seed_range[: options.episodes]
    return options


def find_training_executable():
    """The first `sayso` on PATH outside this script's environment, or else that of the repository's .venv."""
    directories = [entry for entry in os.get_exec_path() if Path(entry) != Path(sys.executable).parent]
    return shutil.which("sayso", path=os.pathsep.join(directories)) or Path(__file__).parents[1] / ".venv/bin/sayso"


def load_or_train_policy(options, *default_arguments):
    return Policy.load(options.bundle or train_bundle(options, default_arguments), seed=0)


def train_bundle(options, default_arguments):
    """`sayso train` resumes an existing run, and refuses one that has other arguments."""
    arguments = ["--units", "normalized", *default_arguments, *options.train_arguments]
    result, cpu_s, _ = run_sayso("train", options.dataset, "--out", options.run, *arguments, executable=options.sayso)
    print(
        f"Training on {result['episodes']} episodes: {result['cpu_s'] / 60:.1f} CPU-minutes in all training steps; "
        f"{cpu_s / 60:.1f} in this invocation of `sayso train`, with data loading",
        flush=True,
    )
    bundle = options.run.with_name(f"{options.run.name}.sayso")
    _, cpu_s, _ = run_sayso("export", options.run, "--out", bundle, executable=options.sayso)
    print(f"Export to {bundle}: {cpu_s / 60:.1f} CPU-minutes", flush=True)
    return bundle


def format_success_rate(successes):
    return f"{np.mean(successes):.1%} ({sum(successes)} of {len(successes)})"
