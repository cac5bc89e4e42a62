"""The training stages of the visuomotor policy.

Only the first stage sees images, as independent frames. The others run on its keypoints, which is so cheap that they
can train on whole episodes.
"""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from sayso_runtime.bundle.manifest import PolicySpec
from sayso_train.data.episodes import Episode
from sayso_train.models.base import DatasetStatistics, LossFunction, TrainingStage
from sayso_train.models.batches import add_noise, compute_masked_mean, delay_one_tick, sample_bernoulli_like
from sayso_train.models.observation_predictor import (
    TickInputs,
    add_servo_lag,
    add_timing_jitter,
    compute_prediction_loss,
)
from sayso_train.models.visuomotor import memory
from sayso_train.models.visuomotor.action_head import compute_chunk_errors
from sayso_train.models.visuomotor.camera_faults import CameraFaults
from sayso_train.models.visuomotor.corrections import VisualJacobian, compute_recovery, sample_displacements
from sayso_train.models.visuomotor.encoder_training import EncoderObjective
from sayso_train.models.visuomotor.keyframe_head import compute_keyframe_errors
from sayso_train.models.visuomotor.keypoint_encoder import TASK_COLUMNS
from sayso_train.models.visuomotor.network import VisuomotorNetwork, VisuomotorOptions, join_memory_inputs
from sayso_train.models.visuomotor.retries import synthesize_retry
from sayso_train.models.visuomotor.tick_table import make_rng

_REFERENCE_TICK_COUNT = 4000
"""The step counts grow with the square root of the data's tick count over this one."""
_SEQUENCE_BATCH_TICKS = 600
_JOINT_NOISE_STD = 0.04
_FEATURE_NOISE_STD = 0.04
"""In normalized units."""
_RETRY_PROBABILITY = 0.4
_TRANSLATION_PROBABILITY = 0.4
_TRANSLATION_FRACTION = 0.7
"""Of the demonstrations' motion in `DISPLACEMENT_HORIZON`."""
_MAX_TEACHER_FORCED_ERROR = 0.3
_DONE_WEIGHT = 0.3
_MEMORY_COST_PER_NAT = 0.001
_MAX_PARTIAL_FRACTION = 0.4
"""The describer learns that a motion which ends before this fraction of an episode shows no task."""


class VisuomotorPolicy(VisuomotorNetwork):
    def __init__(self, spec: PolicySpec, statistics: DatasetStatistics, options: VisuomotorOptions) -> None:
        super().__init__(spec, statistics, options)
        visual_size = self.action_head.input_layer.visual_input.in_features
        self.encoder_objective = EncoderObjective(self) if self.camera_count else None
        self.visual_jacobian = VisualJacobian(visual_size, spec.joints.count)
        self.camera_faults = CameraFaults(TASK_COLUMNS) if self.camera_count else nn.Identity()

    def get_training_stages(self) -> list[TrainingStage]:
        data_factor = math.sqrt(self.statistics["tick_count"] / _REFERENCE_TICK_COUNT)
        policy_step_count = round(2400 * np.clip(data_factor, 0.3, 3))
        policy_modules = nn.ModuleList([self.memory, self.keyframe_head, self.action_head])
        make_stage = partial(TrainingStage, uses_encoded_frames=True)
        stages = [
            make_stage("visual Jacobian", 1000, 5e-3, self.visual_jacobian, self._make_jacobian_loss, 0.3, step_cost=2),
            make_stage(
                "closed-loop policy",
                policy_step_count,
                3e-3,
                policy_modules,
                self._make_policy_loss,
                0.05,
                step_cost=35,
                finalize=self._store_initial_features,
            ),
            make_stage(
                "observation predictor",
                1200,
                5e-3,
                self.observation_predictor,
                self._make_predictor_loss,
                0.1,
                step_cost=12,
            ),
            make_stage("motion description", 1500, 1e-2, self.describer, self._make_describer_loss, 0.1, step_cost=8),
        ]
        if self.encoder_objective is None:
            return stages
        encoder_stage = TrainingStage(
            "image encoder",
            round(3500 * np.clip(data_factor, 0.7, 2)),
            3e-3,
            nn.ModuleList([self.image_encoder, self.feature_gates, self.encoder_objective]),
            partial(self.encoder_objective.make_loss_function, self),
            0.05,
            step_cost=18 * self.camera_count + 6,
        )
        return [encoder_stage, *stages]

    def _store_initial_features(self, episodes: Sequence[Episode]) -> None:
        self.min_initial_features.copy_(torch.from_numpy(np.min([episode.vision[0] for episode in episodes], axis=0)))

    def _make_jacobian_loss(self, episodes: Sequence[Episode]) -> LossFunction:
        table = self.make_tick_table(episodes)
        poses = self.joint_scale.normalize(table.joints)
        visual_features, _ = self.split_vision(table.vision)

        def compute_loss() -> Tensor:
            row_indices = table.sample_rows(128)
            pairs = np.stack([row_indices, row_indices - (table.tick_indices[row_indices] > 0)])
            start_rows, end_rows = torch.from_numpy(np.hstack([pairs[:, ::2], pairs[::-1, 1::2]])).to(self.device)
            start_features = visual_features[start_rows]
            change: Tensor = self.visual_jacobian(
                start_features, poses[start_rows], poses[end_rows] - poses[start_rows]
            )
            return (start_features + change - visual_features[end_rows]).abs().mean()

        return compute_loss

    def _make_policy_loss(self, episodes: Sequence[Episode]) -> LossFunction:
        rng = make_rng()
        finder = self.make_keyframe_finder()
        retries = [
            synthesize_retry(episode, finder, self.spec.waypoint_count, rng)
            for episode in episodes
            if rng.random() < _RETRY_PROBABILITY
        ]
        table = self.make_tick_table([*episodes, *filter(None, retries)])
        known_tasks = self.encode_task(self.task_token_ids)
        covariance_root = self.statistics["displacement_covariance_root"].to(self.device)
        translation_root = (_TRANSLATION_FRACTION if self.camera_count else 0) * covariance_root
        translation_root[self.gripper_indices] = 0
        ticks_per_chunk = (self.chunk_length - 1) // self.spec.waypoint_count
        is_open = self.split_vision(self.get_vision_mask())[0] if self.camera_count else 1
        has_keyframes = bool(self.gripper_indices)

        def compute_loss() -> Tensor:
            episode_indices, rows, is_real = table.sample_sequences(_SEQUENCE_BATCH_TICKS, should_warp=True)
            poses = self.joint_scale.normalize(table.joints[rows])
            visual_features, _ = self.split_vision(table.vision[rows])
            displacements = sample_displacements(poses, covariance_root, ticks_per_chunk)
            with torch.no_grad():
                visual_features = visual_features + self.visual_jacobian(visual_features, poses, displacements)
            visual_features = is_open * add_noise(self.camera_faults(visual_features), _FEATURE_NOISE_STD)
            # Translating a whole episode in joint space favors the features that are relative to the gripper.
            is_translated = sample_bernoulli_like(poses[:, :1, :1], _TRANSLATION_PROBABILITY)
            translations = is_translated * torch.randn_like(poses[:, :1]) @ translation_root.T
            poses = poses + displacements + translations
            expected_keyframes = (self.joint_scale.normalize(table.keyframes[rows]) + translations)[is_real]
            # Without noise the policy would read its destination from the joints, and not from the images.
            noisy_poses = add_noise(poses, 2 * _JOINT_NOISE_STD * torch.rand_like(poses[..., :1]))
            task_features = known_tasks[table.task_indices[episode_indices], None].expand(-1, rows.shape[1], -1)
            hidden = self.memory.unroll_sequences(join_memory_inputs(visual_features, noisy_poses, task_features))
            recall, done_logits = self.memory.decode_outputs(hidden[is_real])
            recall, information = memory.pass_bottleneck(recall)
            tick_losses = _MEMORY_COST_PER_NAT * information
            head_inputs = (visual_features[is_real], task_features[is_real])
            keyframe_offsets = torch.zeros_like(expected_keyframes)
            if has_keyframes:
                context = torch.cat([noisy_poses[is_real], recall], dim=-1)
                keyframes = self.keyframe_head(*head_inputs, context, poses[is_real])
                tick_losses = tick_losses + compute_keyframe_errors(keyframes, expected_keyframes)
                # With the true keyframe, the action head learns to follow it exactly. A displacement that the
                # keypoints do not show makes it the only reliable input.
                errors = (keyframes - expected_keyframes).abs().amax(dim=-1, keepdim=True)
                keyframes = torch.where(errors < _MAX_TEACHER_FORCED_ERROR, expected_keyframes, keyframes.detach())
                unseen_displacements = sample_displacements(poses, covariance_root, ticks_per_chunk)
                displacements = displacements + unseen_displacements
                noisy_poses = noisy_poses + unseen_displacements
                keyframe_offsets = keyframes - (poses + unseen_displacements)[is_real]
            rows = rows[is_real]
            recovery = compute_recovery(displacements[is_real], self.chunk_length)
            expected_chunks = (self.get_relative_chunks(table, rows) + recovery) / self.chunk_scale
            context = torch.cat([noisy_poses[is_real], recall], dim=-1)
            embedding = self.action_head.embed_observation(*head_inputs, context, keyframe_offsets)
            chunks = self.action_head.denoise_for_training(embedding, expected_chunks)
            penalty = self.action_head.compute_penalty() + self.keyframe_head.input_layer.compute_task_penalty()
            return (
                compute_masked_mean(tick_losses + compute_chunk_errors(chunks, expected_chunks), table.weights[rows])
                + _DONE_WEIGHT * binary_cross_entropy_with_logits(done_logits[:, 0], table.is_done[rows])
                + self.action_head.training * penalty
            )

        return compute_loss

    def _make_predictor_loss(self, episodes: Sequence[Episode]) -> LossFunction:
        table = self.make_tick_table(episodes)
        tick_period_s = self.spec.tick_period_s

        def compute_loss() -> Tensor:
            _, rows, is_real = table.sample_sequences(_SEQUENCE_BATCH_TICKS, should_warp=False)
            goals = self.joint_scale.normalize(table.commanded_goals[rows])
            joints = self.joint_scale.normalize(table.joints[rows])
            if self.spec.joints.has_load:
                joints = add_timing_jitter(joints, tick_period_s)
            else:  # The data does not show how the servos of the robot that runs the policy track their goals.
                joints = add_servo_lag(
                    torch.where(sample_bernoulli_like(goals[:, :1, :1], 0.5), joints, goals), tick_period_s
                )
            vision = self.vision_scale.normalize(table.vision[rows])
            current = TickInputs(goals[:, 1:], joints[:, :-1], vision[:, :-1])
            previous = TickInputs(torch.cat([joints[:, :1], goals[:, 1:-1]], dim=1), *map(delay_one_tick, current[1:]))
            observed = {"joints": joints, "vision": vision, "load": table.load[rows]}
            predictions = self.predict_observation(current, previous).items()
            losses = [compute_prediction_loss(prediction, observed[name][:, 1:]) for name, prediction in predictions]
            return compute_masked_mean(torch.stack(losses).mean(dim=0), is_real[:, 1:])

        return compute_loss

    def _make_describer_loss(self, episodes: Sequence[Episode]) -> LossFunction:
        table = self.make_tick_table(episodes)
        known_tasks = self.encode_task(self.task_token_ids)

        def compute_loss() -> Tensor:
            episode_indices, rows, is_real = table.sample_sequences(2 * _SEQUENCE_BATCH_TICKS, should_warp=False)
            poses = self.joint_scale.normalize(table.joints[rows])
            poses = add_noise(poses, 0.003) + 1.5 * _JOINT_NOISE_STD * torch.randn_like(poses[:, :1])
            scene_features = add_noise(self.split_vision(table.vision[rows])[1], _FEATURE_NOISE_STD)
            partial_counts = is_real.sum(dim=1) * _MAX_PARTIAL_FRACTION * torch.rand_like(poses[:, 0, 0])
            is_partial = sample_bernoulli_like(partial_counts, 0.15)
            is_cut = is_partial[:, None] & (is_real.cumsum(dim=1) > partial_counts[:, None])
            logits = self.describer(poses, scene_features, (is_real & ~is_cut).float(), known_tasks)
            labels = torch.where(is_partial, 0, table.task_indices[episode_indices] + 1)
            return cross_entropy(logits, labels) + self.describer.training * self.describer.compute_penalty()

        return compute_loss
