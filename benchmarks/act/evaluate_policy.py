"""Scores an ACT checkpoint on sayso's pick-and-place scenes. Runs in sayso's environment.

Of several --action-steps, the best on the tuning scenes is scored. Results are cached in the run's directory.
"""

import argparse
import json
import multiprocessing
import os
import subprocess
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path

import cv2
from rollout import TEMPORAL_ENSEMBLE, Rollout, run_rollouts
from schema import ACTION_KEY, OUTPUT_DIRECTORY, receive_arrays, send_arrays

from sayso_bridge.system.files import write_atomically
from sayso_train.tasks.so101.conditions import Condition

SOURCE_DIRECTORY = Path(__file__).parent
CONDITIONS = (Condition.NORMAL, Condition.MOVED)
TUNING_SEED = 100
CHUNK_SIZE = 100
SCENES_PER_BATCH = 10


@cache
def start_policy_server(python_path, checkpoint_directory, device):
    """One server per worker. It exits when the worker's exit closes the connection."""
    connection, server_connection = multiprocessing.Pipe()
    with server_connection:
        descriptor = server_connection.fileno()
        command = [python_path, SOURCE_DIRECTORY / "serve_policy.py", checkpoint_directory, device, str(descriptor)]
        subprocess.Popen(command, pass_fds=[descriptor], stdout=subprocess.DEVNULL)
    return connection


def predict_chunks(options, observations):
    checkpoint_directory = OUTPUT_DIRECTORY / options.name / "pretrained_model"
    connection = start_policy_server(options.lerobot_python, checkpoint_directory, options.device)
    send_arrays(connection, observations)
    return receive_arrays(connection)[ACTION_KEY]


def get_batch_results(options, action_steps, condition, seed, scene_indices):
    name = f"{action_steps}-{condition}-{options.timeout:g}s-seed{seed}-{scene_indices[0]}-{scene_indices[-1]}.json"
    path = OUTPUT_DIRECTORY / options.name / "rollouts" / name
    if not path.exists():
        rollouts = [Rollout(seed, index, condition, action_steps, options.timeout) for index in scene_indices]
        results = run_rollouts(rollouts, partial(predict_chunks, options))
        path.parent.mkdir(exist_ok=True)
        write_atomically(path, json.dumps(results).encode())
    return json.loads(path.read_text())


def score_settings(pool, options, settings, seeds, scene_count):
    """Print a row for each setting and condition, and return each setting's number of successes."""
    scene_indices = range(scene_count)
    batches = [scene_indices[start : start + SCENES_PER_BATCH] for start in scene_indices[::SCENES_PER_BATCH]]
    futures = {
        (setting, condition, seed): [
            pool.submit(get_batch_results, options, setting, condition, seed, batch) for batch in batches
        ]
        for seed in seeds
        for setting in settings
        for condition in CONDITIONS
    }
    success_counts = Counter()
    for setting in settings:
        for condition in CONDITIONS:
            outcomes_by_seed = [
                Counter(result["outcome"] for future in futures[setting, condition, seed] for result in future.result())
                for seed in seeds
            ]
            counts = [outcomes.pop("succeeded", 0) for outcomes in outcomes_by_seed]
            success_counts[setting] += sum(counts)
            failures = ", ".join(f"{name} {count}" for name, count in sum(outcomes_by_seed, Counter()).most_common())
            rate = f"{sum(counts) / len(seeds) / scene_count:.1%} ({', '.join(map(str, counts))} of {scene_count})"
            print_row(", ".join(map(str, seeds)), setting, condition, rate, failures or "none")
    return success_counts


def print_row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def parse_count(text):
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a positive integer, but is {text!r}.")
    return int(text)


def parse_action_steps(text):
    if text != TEMPORAL_ENSEMBLE and not (text.isdecimal() and 1 <= int(text) <= CHUNK_SIZE):
        raise argparse.ArgumentTypeError(f"must be from 1 to {CHUNK_SIZE}, or {TEMPORAL_ENSEMBLE!r}, but is {text!r}.")
    return text


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", help="As given to train_policy.py.")
    parser.add_argument(
        "--action-steps",
        nargs="+",
        type=parse_action_steps,
        default=["100", "50", "25", "8", TEMPORAL_ENSEMBLE],
        help=f"Values of n_action_steps, or {TEMPORAL_ENSEMBLE!r} for temporal ensembling. The first wins a tie.",
    )
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2], help="Of the scenes.")
    parser.add_argument("--scenes", type=parse_count, default=200, help="Per condition and seed.")
    parser.add_argument("--tuning-scenes", type=parse_count, default=50, help="Per condition and setting.")
    parser.add_argument("--timeout", type=parse_count, default=30, help="Of an episode, in simulated seconds.")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--workers", type=parse_count, default=1)
    parser.add_argument("--lerobot-python", type=Path, default=SOURCE_DIRECTORY / ".venv/bin/python")
    options = parser.parse_args()
    if not (OUTPUT_DIRECTORY / options.name / "pretrained_model").is_dir():
        parser.error(f"{OUTPUT_DIRECTORY / options.name} has no checkpoint. Run train_policy.py first.")
    if not os.access(options.lerobot_python, os.X_OK):
        parser.error(f"{options.lerobot_python} is not executable. Run `uv sync --project {SOURCE_DIRECTORY}`.")
    print_row("Seeds", "Action steps", "Condition", "Succeeded", "Failures")
    with ProcessPoolExecutor(options.workers, initializer=partial(cv2.setNumThreads, 1)) as pool:
        settings = options.action_steps
        if len(settings) > 1:
            success_counts = score_settings(pool, options, settings, [TUNING_SEED], options.tuning_scenes)
            settings = [max(settings, key=success_counts.get)]
        score_settings(pool, options, settings, options.seeds, options.scenes)


if __name__ == "__main__":
    main()
