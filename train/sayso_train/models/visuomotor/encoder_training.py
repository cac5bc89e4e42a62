"""Trains the keypoint encoder and its gates on single frames, through heads that the policy does not use.

The heads are cross-fitted: an episode's gradient reaches the encoder only through a head that never trains on that
episode. A keypoint that merely identifies episodes, such as a bystander's position, therefore earns nothing.
"""

from collections.abc import Sequence
from itertools import count, cycle
from operator import attrgetter

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from sayso_train.data.episodes import Episode
from sayso_train.data.frame_cache import release_cached_pages
from sayso_train.models.base import LossFunction
from sayso_train.models.batches import add_noise
from sayso_train.models.visuomotor.action_head import ActionHead, compute_chunk_errors
from sayso_train.models.visuomotor.camera_faults import CameraFaults
from sayso_train.models.visuomotor.image_augmentation import augment_frames
from sayso_train.models.visuomotor.keyframe_head import KeyframeHead, compute_keyframe_errors
from sayso_train.models.visuomotor.keypoint_encoder import SCENE_COLUMNS, TASK_COLUMNS, TASK_FEATURE_GROUPS
from sayso_train.models.visuomotor.network import VisuomotorNetwork
from sayso_train.models.visuomotor.tick_table import make_rng

_FOLD_COUNT = 3
_FRAME_BATCH_SIZE = 32
_NOISE_SAMPLES_PER_FRAME = 4
_PAGE_RELEASE_INTERVAL = 50
_HIDDEN_SIZE = 160
_JOINT_NOISE_STD = 0.03
_TASK_FEATURE_NOISE_STD = 0.05
_SCENE_FEATURE_NOISE_STD = 0.09
_CLASSIFIER_WEIGHT = 0.05
_SPREAD_WEIGHT = 0.1
# The schedule, in fractions of the stage. Masks that start together compete for the most useful object, so that one
# of them finds it. Those that start later find what remains unexplained.
_COLOR_STARTS = (0.0, 0.0, 0.0, 0.2)
_TEXTURE_START = 0.3
_GATE_PENALTY_DELAY = 0.1
_GATE_PENALTY_RAMP = 0.3


class _FramePolicy(nn.Module):
    def __init__(self, network: VisuomotorNetwork) -> None:
        super().__init__()
        joint_count = network.spec.joints.count
        task_size = network.instruction_featurizer.output_size
        input_sizes = (network.camera_count * len(TASK_COLUMNS), task_size, joint_count)
        self._has_keyframes = bool(network.gripper_indices)
        self.keyframe_head = KeyframeHead(*input_sizes, joint_count)
        self.action_head = ActionHead(*input_sizes, (network.chunk_length, joint_count), _HIDDEN_SIZE)

    def forward(
        self, visual_features: Tensor, task_features: Tensor, poses: Tensor, chunks: Tensor, keyframes: Tensor
    ) -> Tensor:
        """The loss against the expected `chunks` and `keyframes`."""
        inputs = (
            add_noise(visual_features, _TASK_FEATURE_NOISE_STD),
            task_features,
            add_noise(poses, _JOINT_NOISE_STD),
        )
        embedding = self.action_head.embed_observation(*inputs, torch.zeros_like(poses))
        errors = compute_chunk_errors(self.action_head.regress_chunk(embedding), chunks)
        if self._has_keyframes:
            errors = errors + compute_keyframe_errors(self.keyframe_head(*inputs, poses), keyframes)
        return errors.mean()

    def compute_penalty(self) -> Tensor:
        return self.action_head.compute_penalty() + self.keyframe_head.input_layer.compute_task_penalty()


class EncoderObjective(nn.Module):
    """The task's masks must explain the actions and the next keyframe, and the scene's masks the task."""

    start_fractions: Tensor

    def __init__(self, network: VisuomotorNetwork) -> None:
        super().__init__()
        joint_count = network.spec.joints.count
        task_size = network.instruction_featurizer.output_size
        self.frame_policies = nn.ModuleList(_FramePolicy(network) for _ in range(_FOLD_COUNT))
        self.classifier = nn.Sequential(
            nn.Linear(network.camera_count * len(SCENE_COLUMNS) + joint_count, 64), nn.SiLU(), nn.Linear(64, task_size)
        )
        self.task_faults = CameraFaults(TASK_COLUMNS)
        self.scene_faults = CameraFaults(SCENE_COLUMNS)
        start_fractions = [
            _TEXTURE_START if group.kind == "texture" else _COLOR_STARTS[group.mask_index]
            for group in TASK_FEATURE_GROUPS
        ]
        self.register_buffer("start_fractions", torch.tensor(start_fractions), persistent=False)

    def make_loss_function(self, network: VisuomotorNetwork, episodes: Sequence[Episode]) -> LossFunction:
        # An episode's phase-shifted copies have its name, and so its fold. Each task is spread over the folds.
        names = dict.fromkeys(episode.name for episode in sorted(episodes, key=attrgetter("task_tokens")))
        fold_by_name = dict(zip(names, cycle(range(_FOLD_COUNT)), strict=False))
        folds = [
            [episode for episode in episodes if fold_by_name[episode.name] == index] for index in range(_FOLD_COUNT)
        ]
        tables = [network.make_tick_table(fold) for fold in folds if fold]
        known_tasks = network.encode_task(network.task_token_ids)
        batch_counter = count()

        def compute_loss() -> Tensor:
            rng = make_rng()
            fold_index = int(rng.integers(len(tables)))
            table = tables[fold_index]
            row_indices = table.sample_rows(_FRAME_BATCH_SIZE)
            episode_indices = table.episode_indices[row_indices]
            frame_sets = [
                folds[fold_index][episode_index].observations[tick_index]
                for episode_index, tick_index in zip(episode_indices, table.tick_indices[row_indices], strict=True)
            ]
            task_indices = table.task_indices[torch.from_numpy(episode_indices)]
            outputs = []
            for encoder, frames in zip(network.image_encoder, zip(*frame_sets, strict=True), strict=True):
                log_images, shifts = augment_frames(frames, network.device)
                uses_texture = network.stage_fraction >= _TEXTURE_START
                outputs.append(encoder(log_images, known_tasks[task_indices], shifts, uses_texture))
            if next(batch_counter) % _PAGE_RELEASE_INTERVAL == 0:
                release_cached_pages(episodes[0].frames)
            vision = torch.cat([output.features for output in outputs], dim=1).repeat(_NOISE_SAMPLES_PER_FRAME, 1)
            rows = torch.from_numpy(np.tile(row_indices, _NOISE_SAMPLES_PER_FRAME)).to(network.device)
            task_indices = task_indices.repeat(_NOISE_SAMPLES_PER_FRAME)
            visual_features, scene_features = network.split_vision(vision[:, None])
            ages = network.stage_fraction - self.start_fractions
            gains = network.feature_gates.get_gains() * (ages >= 0)[network.feature_gates.group_indices]
            visual_features = gains.flatten() * self.task_faults(visual_features)[:, 0]
            scene_features = add_noise(self.scene_faults(scene_features)[:, 0], _SCENE_FEATURE_NOISE_STD)
            poses = network.joint_scale.normalize(table.joints[rows])
            chunks = network.get_relative_chunks(table, rows) / network.chunk_scale
            labels = (known_tasks[task_indices], poses, chunks, network.joint_scale.normalize(table.keyframes[rows]))
            held_out_policy = self.frame_policies[fold_index].requires_grad_(False)
            loss: Tensor = held_out_policy(visual_features, *labels)
            held_out_policy.requires_grad_()
            fitted_policy = self.frame_policies[(fold_index + int(rng.integers(1, _FOLD_COUNT))) % _FOLD_COUNT]
            assert isinstance(fitted_policy, _FramePolicy)
            classifier_inputs = torch.cat([scene_features, add_noise(poses, _JOINT_NOISE_STD)], dim=-1)
            task_logits = self.classifier(classifier_inputs) @ known_tasks.T
            spreads = torch.stack([output.spreads for output in outputs]).sum(dim=0)
            penalty: Tensor = (
                network.feature_gates.compute_penalty(((ages - _GATE_PENALTY_DELAY) / _GATE_PENALTY_RAMP).clamp(0, 1))
                + _SPREAD_WEIGHT * (spreads * (ages[: len(spreads)] >= 0)).mean()
                + fitted_policy(visual_features.detach(), *labels)
                + fitted_policy.compute_penalty()
            )
            return loss + _CLASSIFIER_WEIGHT * cross_entropy(task_logits, task_indices) + self.training * penalty

        return compute_loss
