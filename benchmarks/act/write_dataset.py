"""Writes the episodes as a LeRobot dataset, with the default video codec. Runs in LeRobot's environment."""

import shutil

import numpy as np
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from schema import ACTION_KEY, DATASET_DIRECTORY, FPS, IMAGE_KEYS, STATE_KEY, TASK_KEY, list_episode_paths

REPO_ID = "sayso/pick-place"


def describe_features(episode):
    joint_names = [f"{name}.pos" for name in episode["joint_names"]]
    vector_names = {
        ACTION_KEY: joint_names,
        STATE_KEY: joint_names,
        TASK_KEY: [f"cube_{index}" for index in range(episode[TASK_KEY].shape[1])],
    }
    features = {
        key: {"dtype": "float32", "shape": (len(names),), "names": names} for key, names in vector_names.items()
    }
    for key in IMAGE_KEYS.values():
        features[key] = {"dtype": "video", "shape": episode[key].shape[1:], "names": ["height", "width", "channels"]}
    return features


def main():
    episode_paths = list_episode_paths()
    features = describe_features(np.load(episode_paths[0]))
    shutil.rmtree(DATASET_DIRECTORY, ignore_errors=True)
    dataset = LeRobotDataset.create(
        REPO_ID, FPS, features, root=DATASET_DIRECTORY, robot_type="so_follower", encoder_threads=1
    )
    for path in episode_paths:
        episode = dict(np.load(path))
        for frame_index in range(len(episode[ACTION_KEY])):
            frame = {key: episode[key][frame_index] for key in features}
            dataset.add_frame(frame | {"task": str(episode["instruction"])})
        dataset.save_episode(parallel_encoding=False)
    dataset.finalize()


if __name__ == "__main__":
    main()
