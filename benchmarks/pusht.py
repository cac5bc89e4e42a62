# /// script
# requires-python = ">=3.14,<3.15"
# dependencies = ["gym-pusht==0.1.8", "pyarrow>=27.0", "pygame-ce>=2.5", "sayso"]
#
# [tool.uv]
# # pygame-ce and sayso's opencv-python-headless provide the same modules.
# exclude-dependencies = ["opencv-python", "pygame"]
#
# [tool.uv.sources]
# sayso = { path = "..", editable = true }
# ///
"""PushT from images (Chi and others, arXiv 2303.04137): `uv run benchmarks/pusht.py PUSHT_DATA`.

PUSHT_DATA holds demonstrations.parquet, the states and targets of the 206 human demonstrations. gym-pusht redraws
their frames at 96x96. The agent's position is the two joints, and the tick is one control step of 100 ms.

An episode succeeds once the block covers 95% of the goal within 300 steps. Its score is its maximum coverage as a
fraction of that threshold, at most 1. The demonstrations themselves end at a coverage of about 90% or less.
"""

import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow.parquet
from gym_pusht.envs import PushTEnv

from lerobot_writer import Demonstration, write_dataset
from outside import format_success_rate, load_or_train_policy, make_parser, parse_options, run_policy

INSTRUCTION = "push the block onto the target"
JOINT_NAMES = ("x", "y")
CAMERA_NAME = "top"
CONTROL_RATE_HZ = 10
MAX_STEP_COUNT = 300
HALF_ARENA_PX = 256


class RolloutResult(NamedTuple):
    is_success: bool
    score: float
    step_count: int
    repeated_instruction_count: int


def normalize_positions(positions_px):
    return np.asarray(positions_px) / HALF_ARENA_PX - 1


class PushTSimulator:
    """One episode."""

    control_rate_hz = CONTROL_RATE_HZ

    def __init__(self, seed):
        self.environment = PushTEnv(obs_type="state")
        self.environment.reset(seed=seed)
        self.is_success = False
        self.score = 0.0
        self.step_count = 0

    @property
    def is_finished(self):
        return self.is_success or self.step_count >= MAX_STEP_COUNT

    def get_joints(self):
        return normalize_positions(self.environment.agent.position)

    def render_frames(self, camera_names):
        # The public `render` draws a marker at the last action, which the benchmark's observations do not have.
        return {name: self.environment._render() for name in camera_names}

    def apply_goal(self, goal):
        action = HALF_ARENA_PX * (np.clip(goal, -1, 1) + 1)
        _, reward, _, _, info = self.environment.step(action)
        self.is_success = bool(info["is_success"])
        self.score = max(self.score, float(reward))
        self.step_count += 1

    def set_state(self, row):
        environment = self.environment
        environment.agent.position = row["agent_x"], row["agent_y"]
        # Setting the angle rotates the block about its center of gravity, which moves its origin.
        environment.block.angle = row["block_angle"]
        environment.block.position = row["block_x"], row["block_y"]
        for body in (environment.agent, environment.block):
            environment.space.reindex_shapes_for_body(body)


def redraw_demonstration(rows):
    simulator = PushTSimulator(seed=0)
    frames = []
    for row in rows:
        simulator.set_state(row)
        frames.append(simulator.render_frames([CAMERA_NAME]))
    joints = normalize_positions([(row["agent_x"], row["agent_y"]) for row in rows])
    actions = normalize_positions([(row["target_x"], row["target_y"]) for row in rows])
    return Demonstration(INSTRUCTION, joints, np.vstack([joints[:1], actions[:-1]]), frames)


def generate_dataset(data_directory, dataset_directory):
    rows_by_episode = {}
    for row in pyarrow.parquet.read_table(data_directory / "demonstrations.parquet").to_pylist():
        rows_by_episode.setdefault(row["episode_index"], []).append(row)
    write_dataset(dataset_directory, map(redraw_demonstration, rows_by_episode.values()), JOINT_NAMES, CONTROL_RATE_HZ)


def run_rollout(policy, seed):
    simulator = PushTSimulator(seed)
    repeated_instruction_count = run_policy(policy, simulator, INSTRUCTION)
    return RolloutResult(simulator.is_success, simulator.score, simulator.step_count, repeated_instruction_count)


def main():
    parser = make_parser(__doc__, "pusht", default_episode_count=500)
    parser.add_argument("data", metavar="PUSHT_DATA", nargs="?", type=Path, help="Needed to generate the dataset.")
    options = parse_options(parser)
    if not options.bundle and not options.dataset.exists():
        if not (options.data and (options.data / "demonstrations.parquet").is_file()):
            parser.error(f"To generate {options.dataset}, PUSHT_DATA must be a directory with demonstrations.parquet.")
        generate_dataset(options.data, options.dataset)
    if options.dataset_only:
        return
    policy = load_or_train_policy(options, "--tick", 1 / CONTROL_RATE_HZ)
    start_cpu_s = time.process_time()
    results = [run_rollout(policy, seed) for seed in options.seeds]
    successes, scores, step_counts, repeated_instruction_counts = zip(*results, strict=True)
    print(f"Seeds {options.seeds[0]} to {options.seeds[-1]}: succeeded {format_success_rate(successes)}")
    print(f"Mean maximum overlap score: {np.mean(scores):.3f}")
    print(
        f"Per episode: {np.mean(step_counts):.0f} steps, {np.mean(repeated_instruction_counts):.1f} repeated "
        f"instructions, {(time.process_time() - start_cpu_s) / len(results):.2f} CPU-seconds"
    )


if __name__ == "__main__":
    main()
