"""Writes demonstrations as a LeRobot v2.1 dataset with lossless frames. It omits the statistics."""

import json
import shutil
from typing import NamedTuple

import cv2
import numpy as np
import pyarrow
import pyarrow.parquet

CHUNK_SIZE = 1000
DATA_PATH_TEMPLATE = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
INDEX_COLUMNS = ("frame_index", "episode_index", "index", "task_index")


class Demonstration(NamedTuple):
    instruction: str
    joints: np.ndarray
    """Shape (row, joint)."""
    goals: np.ndarray
    """Shape (row, joint), in the units of `joints`."""
    frames: list[dict[str, np.ndarray]]
    """For each row, an RGB uint8 frame by camera name."""


def write_dataset(directory, demonstrations, joint_names, rate_hz):
    """`demonstrations` is consumed one at a time. `directory` is created only once the dataset is complete."""
    partial_directory = directory.with_name(f"{directory.name}.partial")
    shutil.rmtree(partial_directory, ignore_errors=True)
    (partial_directory / "meta").mkdir(parents=True)
    task_indices = {}
    episode_records = []
    total_row_count = 0
    for episode_index, demonstration in enumerate(demonstrations):
        task_index = task_indices.setdefault(demonstration.instruction, len(task_indices))
        table = make_episode_table(demonstration, rate_hz, episode_index, total_row_count, task_index)
        path = partial_directory / DATA_PATH_TEMPLATE.format(
            episode_chunk=episode_index // CHUNK_SIZE, episode_index=episode_index
        )
        path.parent.mkdir(parents=True, exist_ok=True)
        pyarrow.parquet.write_table(table, path)
        episode_records.append(
            {"episode_index": episode_index, "tasks": [demonstration.instruction], "length": len(table)}
        )
        total_row_count += len(table)
    if not episode_records:
        raise ValueError(f"`demonstrations` is empty, so {directory} was not written.")
    info = {
        "codebase_version": "v2.1",
        "robot_type": None,
        "fps": rate_hz,
        "total_episodes": len(episode_records),
        "total_frames": total_row_count,
        "total_tasks": len(task_indices),
        "total_videos": 0,
        "total_chunks": episode_index // CHUNK_SIZE + 1,
        "chunks_size": CHUNK_SIZE,
        "splits": {"train": f"0:{len(episode_records)}"},
        "data_path": DATA_PATH_TEMPLATE,
        "video_path": None,
        "features": describe_features(joint_names, demonstration.frames[0]),
    }
    task_records = [{"task_index": index, "task": instruction} for instruction, index in task_indices.items()]
    (partial_directory / "meta/info.json").write_text(json.dumps(info, indent=2))
    write_jsonl(partial_directory / "meta/tasks.jsonl", task_records)
    write_jsonl(partial_directory / "meta/episodes.jsonl", episode_records)
    partial_directory.rename(directory)


def make_episode_table(demonstration, rate_hz, episode_index, first_row_index, task_index):
    frame_indices = np.arange(len(demonstration.joints))
    columns = {
        "observation.state": list(demonstration.joints.astype(np.float32)),
        "action": list(demonstration.goals.astype(np.float32)),
        "timestamp": (frame_indices / rate_hz).astype(np.float32),
        "frame_index": frame_indices,
        "episode_index": np.full_like(frame_indices, episode_index),
        "index": first_row_index + frame_indices,
        "task_index": np.full_like(frame_indices, task_index),
    }
    for camera in demonstration.frames[0]:
        columns[f"observation.images.{camera}"] = [
            {"bytes": encode_png(frames[camera]), "path": f"frame_{index:06d}.png"}
            for index, frames in enumerate(demonstration.frames)
        ]
    return pyarrow.table(columns)


def describe_features(joint_names, frames):
    joint_feature = {"dtype": "float32", "shape": [len(joint_names)], "names": joint_names}
    image_axes = ["height", "width", "channels"]
    return {
        "observation.state": joint_feature,
        "action": joint_feature,
        **{
            f"observation.images.{camera}": {"dtype": "image", "shape": frame.shape, "names": image_axes}
            for camera, frame in frames.items()
        },
        "timestamp": {"dtype": "float32", "shape": [1], "names": None},
        **{name: {"dtype": "int64", "shape": [1], "names": None} for name in INDEX_COLUMNS},
    }


def encode_png(frame):
    return cv2.imencode(".png", cv2.cvtColor(frame, cv2.COLOR_RGB2BGR))[1].tobytes()


def write_jsonl(path, records):
    path.write_text("".join(f"{json.dumps(record)}\n" for record in records))
