"""The names and formats that sayso's environment and LeRobot's share. Arrays have LeRobot's feature names."""

import io
from pathlib import Path

import numpy as np

FPS = 30
STATE_KEY = "observation.state"
TASK_KEY = "observation.environment_state"
"""ACT takes no instruction, so it receives the index of the named cube as a one-hot vector."""
IMAGE_KEYS = {"front": "observation.images.front", "wrist": "observation.images.wrist"}
ACTION_KEY = "action"
OUTPUT_DIRECTORY = Path(__file__).resolve().parents[2] / "runs/benchmarks/act"
EPISODE_DIRECTORY = OUTPUT_DIRECTORY / "episodes"
DATASET_DIRECTORY = OUTPUT_DIRECTORY / "dataset"


def list_episode_paths():
    if not (paths := sorted(EPISODE_DIRECTORY.glob("*.npz"))):
        raise SystemExit(f"{EPISODE_DIRECTORY} has no episodes. Run record_episodes.py first.")
    return paths


def send_arrays(connection, arrays):
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    connection.send_bytes(buffer.getbuffer())


def receive_arrays(connection):
    """Raises EOFError if the peer has closed the connection."""
    return dict(np.load(io.BytesIO(connection.recv_bytes())))
