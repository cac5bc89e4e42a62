"""Renders the demonstrations of `task:pick-place` at 30 fps, as uncompressed arrays. Runs in sayso's environment."""

import argparse
import shutil

import numpy as np
from schema import ACTION_KEY, EPISODE_DIRECTORY, FPS, IMAGE_KEYS, STATE_KEY, TASK_KEY

from sayso_runtime.sim.so101.world import So101World
from sayso_train.data.recordings import interpolate_rows
from sayso_train.tasks import DEFAULT_DEMONSTRATION_COUNT
from sayso_train.tasks.so101.definitions import PickAndPlace
from sayso_train.tasks.so101.demonstrations import generate_recordings


def save_episode(recording, episode_index):
    times_s = np.arange(int(recording.duration_s * FPS) + 1) / FPS
    one_hot = [color in recording.task_tokens for color in So101World.default_colors]
    arrays = {
        STATE_KEY: interpolate_rows(times_s, recording.times_s, recording.joints),
        TASK_KEY: np.tile(np.float32(one_hot), (len(times_s), 1)),
        ACTION_KEY: interpolate_rows(times_s, recording.times_s, recording.goals),
    }
    for camera_name, key in IMAGE_KEYS.items():
        image_size = So101World.camera_models[camera_name].image_size
        arrays[key] = recording.frame_sources[camera_name].read_frames(times_s, image_size)
    np.savez(
        EPISODE_DIRECTORY / f"{episode_index:04}.npz",
        instruction=" ".join(recording.task_tokens),
        joint_names=[joint.name for joint in So101World.robot.joints],
        **arrays,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=DEFAULT_DEMONSTRATION_COUNT)
    options = parser.parse_args()
    if options.episodes < 1:
        parser.error(f"--episodes must be at least 1, but is {options.episodes}.")
    shutil.rmtree(EPISODE_DIRECTORY, ignore_errors=True)
    EPISODE_DIRECTORY.mkdir(parents=True)
    for episode_index, recording in enumerate(generate_recordings(PickAndPlace, options.episodes).recordings):
        save_episode(recording, episode_index)


if __name__ == "__main__":
    main()
