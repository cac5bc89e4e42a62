"""The closed-loop policy on a small world: a two-joint pointer, a red and a blue dot, and a 96x72 camera."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import psutil
import pytest
import torch

from sayso_bridge.errors import Refused
from sayso_export.thresholds import compute_monitor_thresholds
from sayso_runtime.monitor.anomaly import AnomalyMonitor
from sayso_train.data.frame_cache import cache_frames, release_cached_pages
from sayso_train.data.pauses import remove_pauses
from sayso_train.data.readers.resampling import resample_recordings
from sayso_train.data.recordings import RecordedEpisode, RecordingSet
from sayso_train.models.graphs import build_torch_program
from sayso_train.models.visuomotor.keypoint_encoder import FRAME_SIZE, TASK_COLUMNS, KeypointEncoder, compute_log_images
from sayso_train.models.visuomotor.memory import HIDDEN_SIZE, Memory
from sayso_train.training.pipeline import make_training_config, run_training

TICK_PERIOD_S = 0.24
TIMES_S = np.arange(0, 3.6, 0.06)
COLORS = {"red": (200, 30, 30), "blue": (30, 60, 200)}
START_POSE = np.array([0, 0.9], np.float32)


def render_frame(dot_positions, rng):
    frame = np.full((*FRAME_SIZE[::-1], 3), 140, np.uint8)
    for color, position in dot_positions.items():
        cv2.circle(frame, np.round((position + 1) / 2 * FRAME_SIZE).astype(int).tolist(), 4, COLORS[color], -1)
    return frame + rng.integers(0, 4, frame.shape, np.uint8)


@dataclass
class StaticFrameSource:
    frame: np.ndarray
    path = Path(__file__)

    def read_frames(self, times_s, frame_size):
        return np.repeat(self.frame[None], len(times_s), axis=0)


def sample_dots(rng):
    while True:
        dot_positions = {color: rng.uniform((-0.7, -0.7), (0.7, 0.2)) for color in COLORS}
        if np.linalg.norm(dot_positions["red"] - dot_positions["blue"]) > 0.3:
            return dot_positions


def compute_progress(pause_start_s):
    """From 0 to 1 in 2.4 s of motion, with a pause of 0.9 s."""
    return np.clip((TIMES_S - np.clip(TIMES_S - pause_start_s, 0, 0.9)) / 2.4, 0, 1)[:, None]


def record_pointing(index, rng):
    color = list(COLORS)[index % 2]
    dot_positions = sample_dots(rng)
    path = (START_POSE + compute_progress(rng.uniform(0, 2)) * (dot_positions[color] - START_POSE)).astype(np.float32)
    frame_sources = {"front": StaticFrameSource(render_frame(dot_positions, rng))}
    return RecordedEpisode(f"episode {index}", ("touch", color), TIMES_S, path, path, frame_sources=frame_sources)


def make_dataset(recordings, camera_names):
    recording_set = RecordingSet(recordings, ("x", "y"), camera_names)
    return resample_recordings(recording_set, "normalized", TICK_PERIOD_S, None, FRAME_SIZE)


def run_rollout(policy, instruction, get_vision):
    """Returns the goals, one row per waypoint, and the steps."""
    policy.reset()
    policy.instruct(instruction)
    goals = [START_POSE]
    steps = []
    while not (steps and steps[-1].done):
        assert len(steps) < policy.spec.max_tick_count
        steps.append(policy.step(goals[-1], get_vision(len(steps))))
        goals += [*steps[-1].waypoints, steps[-1].target]
    return np.array(goals), steps


@pytest.fixture(scope="module")
def pointing_dataset():
    rng = np.random.default_rng(0)
    return make_dataset([record_pointing(index, rng) for index in range(80)], ("front",))


@pytest.fixture(scope="module")
def policy(pointing_dataset, tmp_path_factory):
    config = make_training_config(pointing_dataset, None, step_multiplier=0.09)
    run = run_training(pointing_dataset, config, tmp_path_factory.mktemp("run"))
    torch_policy = build_torch_program(run.model).build_policy()  # test_tutorial.py covers the slow ONNX export.
    calibration = compute_monitor_thresholds(torch_policy, pointing_dataset.test_episodes, 0.01)
    torch_policy.runner.monitor = AnomalyMonitor(config.spec, calibration.thresholds)
    return torch_policy


def test_default_model_with_cameras_is_visuomotor(pointing_dataset):
    assert make_training_config(pointing_dataset, None).model == "visuomotor"


@pytest.mark.parametrize("color", COLORS)
def test_policy_reaches_named_dot_after_it_moves(policy, color):
    rng = np.random.default_rng(1)
    first_dots = {"red": np.array([-0.5, -0.4]), "blue": np.array([0.5, -0.4])}
    moved_dots = {"red": np.array([-0.2, -0.5]), "blue": np.array([0.2, -0.2])}
    goals, _ = run_rollout(
        policy, f"touch {color}", lambda tick: {"front": render_frame(first_dots if tick < 3 else moved_dots, rng)}
    )
    assert np.linalg.norm(goals[-1] - moved_dots[color]) < 0.15


def test_destination_is_independent_of_other_dot(policy):
    rng = np.random.default_rng(8)
    frames = [render_frame({"red": np.array([0.1, -0.3]), "blue": np.array([x, -0.6])}, rng) for x in (-0.6, 0.6)]
    first, second = (run_rollout(policy, "touch red", lambda _, frame=frame: frame)[0][-1] for frame in frames)
    assert np.linalg.norm(first - second) < 0.08


def test_goals_keep_moving_within_demonstrated_speed_and_then_hold(policy):
    rng = np.random.default_rng(2)
    dot_positions = sample_dots(rng)
    goals, steps = run_rollout(policy, "touch red", lambda _: render_frame(dot_positions, rng))
    velocities = np.diff(goals[1:], axis=0) * policy.spec.waypoint_count / TICK_PERIOD_S
    assert (np.abs(velocities) <= np.array(policy.spec.joints.max_speed_per_s) + 1e-4).all()
    assert np.linalg.norm(velocities[:-12], axis=1).min() > 0.1  # Every demonstration pauses for 0.9 s.
    idle_step = policy.step(START_POSE, render_frame(sample_dots(rng), rng))
    assert idle_step.done
    np.testing.assert_allclose(idle_step.target, steps[-1].target, atol=1e-6)


def test_new_instruction_encodes_previous_frame_for_its_own_task(policy):
    frame = render_frame(sample_dots(np.random.default_rng(3)), np.random.default_rng(3))
    targets = []
    for second_frame in (frame, None):
        policy.reset()
        policy.instruct("touch red")
        policy.step(START_POSE, frame)
        policy.runner.start_task(("touch", "blue"), 0.5)
        targets.append(policy.step(START_POSE, second_frame).target)
    np.testing.assert_array_equal(*targets)


def test_missing_object_is_refused_at_first_tick(policy):
    policy.reset()
    policy.instruct("touch red")
    assert "'red'" in policy.step(START_POSE, render_frame({"blue": np.zeros(2)}, np.random.default_rng(4))).alarm


def test_policy_without_camera_commits_to_one_of_two_detours(tmp_path):
    rng = np.random.default_rng(5)
    recordings = []
    for index in range(20):
        progress = compute_progress(rng.uniform(0, 2))
        path = np.hstack([0.6 * (-1) ** index * np.sin(np.pi * progress), 0.9 - 1.6 * progress]).astype(np.float32)
        recordings.append(RecordedEpisode(f"episode {index}", ("cross",), TIMES_S, path, path))
    dataset = make_dataset(recordings, ())
    run = run_training(dataset, make_training_config(dataset, None, "visuomotor", step_multiplier=0.4), tmp_path)
    policy = build_torch_program(run.model).build_policy()
    detours = [max(run_rollout(policy, "cross", lambda _: None)[0][:, 0], key=abs) for _ in range(12)]
    assert min(np.abs(detours)) > 0.45
    assert min(detours) < 0 < max(detours)


def test_resumed_training_reaches_same_weights(pointing_dataset, tmp_path):
    config = make_training_config(pointing_dataset, None, step_multiplier=0.001)
    expected_weights = run_training(pointing_dataset, config, tmp_path / "whole").model.state_dict()
    while not (
        run := run_training(pointing_dataset, config, tmp_path / "paused", lambda report: report.completed_steps != 2)
    ).is_finished:
        pass
    torch.testing.assert_close(run.model.state_dict(), expected_weights, rtol=0, atol=0)


@pytest.mark.parametrize("angle_deg", [-70, -20, 0, 35])
def test_outline_phase_is_twice_angle_of_elongated_object(angle_deg):
    frame = np.full((*FRAME_SIZE[::-1], 3), 140, np.uint8)
    cv2.fillPoly(frame, [cv2.boxPoints(((60, 30), (30, 10), angle_deg)).round().astype(np.int32)], COLORS["red"])
    encoder = KeypointEncoder(task_feature_count=1).requires_grad_(False)
    for parameter in encoder.parameters():
        parameter.zero_()
    encoder.color_layer.weight[0] = torch.linalg.solve(encoder.color_matrix.T, torch.tensor([1.0, -1.0, 0.0]))
    encoder.color_masks.queries[0, 0] = 4
    encoder.color_masks.bias[0] = -2
    features = encoder(compute_log_images(torch.from_numpy(frame)[None]), torch.zeros(1, 1)).features[0].numpy()
    np.testing.assert_allclose((features[:2] / 3 + 1) / 2 * FRAME_SIZE, (60.5, 30.5), atol=0.5)
    cosine, sine = features[TASK_COLUMNS.index("o") :][:2]
    assert np.degrees(np.arctan2(sine, cosine)) / 2 == pytest.approx(angle_deg, abs=4)


def test_memory_step_matches_unrolled_lstm():
    torch.manual_seed(0)
    memory = Memory(5)
    inputs = torch.randn(1, 20, 5)
    state = torch.zeros(1, 2 * HIDDEN_SIZE)
    for tick_inputs in inputs.unbind(dim=1):
        state = memory.update_state(tick_inputs, state)
    torch.testing.assert_close(state[:, :HIDDEN_SIZE], memory.unroll_sequences(inputs)[:, -1])


def test_pause_is_removed_but_wait_for_lagging_joint_is_kept():
    goals = compute_progress(1.0).astype(np.float32)
    joint_scale = np.ones(1, np.float32)

    def get_duration_s(joints):
        recording = RecordedEpisode("episode", ("go",), TIMES_S, joints, goals)
        return remove_pauses(recording, joint_scale, TICK_PERIOD_S).indices[-1] * 0.06

    assert 2.4 <= get_duration_s(goals) < 2.95  # Of 3.54 s. Smoothing adds 0.1 s at each edge of a pause.
    assert get_duration_s(np.linspace(0, 1.4, len(goals), dtype=np.float32)[:, None]) > 3.4


def test_released_frame_cache_leaves_resident_memory_and_stays_readable():
    recording = record_pointing(0, np.random.default_rng(6))
    (frames,) = cache_frames([recording], [np.zeros(2000)], ["front"], FRAME_SIZE)
    assert frames.max() == recording.frame_sources["front"].frame.max()
    resident_bytes = psutil.Process().memory_info().rss
    release_cached_pages(frames)
    assert resident_bytes - psutil.Process().memory_info().rss > 0.8 * frames.nbytes
    np.testing.assert_array_equal(frames[-1, 0], recording.frame_sources["front"].frame)


def test_full_disk_is_refused_before_frames_are_read(monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**7))
    monkeypatch.setattr(StaticFrameSource, "read_frames", lambda *_: pytest.fail("a frame was read"))
    with pytest.raises(Refused, match=r"need 0.04 GB, and 0.01 GB is free.*TMPDIR"):
        cache_frames([record_pointing(0, np.random.default_rng(7))], [np.zeros(2000)], ["front"], FRAME_SIZE)
