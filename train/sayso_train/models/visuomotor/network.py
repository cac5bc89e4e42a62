"""The visuomotor policy as a single-step recurrent cell."""

import math
from collections.abc import Sequence
from typing import Annotated

import numpy as np
import torch
from msgspec import Meta
from torch import Tensor, nn

from sayso_bridge.robot.config import is_gripper
from sayso_runtime.bundle.manifest import PolicySpec, VisionSpec
from sayso_runtime.common.arrays import FloatArray
from sayso_train.data.clustering import pad_or_truncate
from sayso_train.data.episodes import Episode
from sayso_train.data.statistics import compute_range_scale
from sayso_train.models.base import DatasetStatistics, ModelOptions, PolicyModel, RecurrentState
from sayso_train.models.instruction_features import InstructionFeaturizer, find_reversible_pairs
from sayso_train.models.observation_predictor import (
    GaussianPrediction,
    ObservationPredictor,
    TickInputs,
    measure_steady_state_error,
)
from sayso_train.models.scaling import Normalizer, make_identity_scale
from sayso_train.models.visuomotor import memory
from sayso_train.models.visuomotor.action_head import ActionHead
from sayso_train.models.visuomotor.corrections import DISPLACEMENT_HORIZON
from sayso_train.models.visuomotor.describer import Describer
from sayso_train.models.visuomotor.feature_gates import FeatureGates
from sayso_train.models.visuomotor.keyframe_head import KeyframeHead
from sayso_train.models.visuomotor.keyframes import KeyframeFinder
from sayso_train.models.visuomotor.keypoint_encoder import (
    EMPTY_AREA_FEATURE,
    FRAME_SIZE,
    SCENE_COLUMNS,
    TASK_COLUMNS,
    KeypointEncoder,
    compute_log_images,
    make_column_values,
)
from sayso_train.models.visuomotor.tick_table import TickTable, extract_chunks

_COLUMNS = TASK_COLUMNS + SCENE_COLUMNS
_MAX_CHUNK_DURATION_S = 1.0
_MAX_CHUNK_EPISODE_FRACTION = 0.25
_CHUNK_TICK_RANGE = (2, 24)
_RANGE_MARGIN_FRACTION = 0.1
"""How far beyond the demonstrated range a goal may lie, for an object a little outside the demonstrated area."""
_MIN_FEATURE_STDS = {"x": 0.45, "y": 0.45, "a": 0.1, "o": 1.0}
"""Floors for the monitor. The floor on positions is high, since an object that is moved and followed is no fault."""
_MIN_LOAD_STD = 0.02
_STEADY_STATE_STD_FRACTION = 0.15
"""A joint that stays off its goal, as a gripper does on an object, is this much less predictable than that offset."""
_MISSING_OBJECT_AREA = 0.3
"""A mask that is this much smaller than in any first training frame has a novelty score of 1."""
_EMPTY_MASK_WORD_SCORE = 3.2
"""Above the lowest threshold of `words`, which a mask that unusual light has only shrunk stays under."""


class VisuomotorOptions(ModelOptions, frozen=True, forbid_unknown_fields=True):
    width: Annotated[int, Meta(ge=16, le=2048)] = 256
    """Of the action head's hidden layers."""


class VisuomotorNetwork(PolicyModel):
    frame_size = FRAME_SIZE
    options_type = VisuomotorOptions
    outputs_waypoints = True
    speed_quantile = 0.998
    task_token_ids: Tensor
    chunk_scale: Tensor
    min_initial_features: Tensor
    area_mask: Tensor
    goal_bounds: Tensor
    max_waypoint_step: Tensor
    min_variance: Tensor

    def __init__(self, spec: PolicySpec, statistics: DatasetStatistics, options: VisuomotorOptions) -> None:
        super().__init__(spec, statistics, options)
        joint_count = spec.joints.count
        feature_count = spec.vision.feature_count
        self.camera_count = len(spec.vision.camera_names)
        self.chunk_length = len(statistics["chunk_scale"])
        self.gripper_indices = [index for index, name in enumerate(spec.joints.names or ()) if is_gripper(name)]
        self.joint_scale = Normalizer(statistics["joint_scale"])
        self.vision_scale = Normalizer(statistics["vision_scale"])
        self.task_scale = Normalizer(statistics["task_scale"])
        self.instruction_featurizer = InstructionFeaturizer(spec.grammar, statistics["reversible_pairs"])
        task_size = self.instruction_featurizer.output_size
        visual_size, scene_size = (part.shape[-1] for part in self.split_vision(torch.zeros(feature_count)))
        head_input_sizes = (visual_size, task_size, joint_count + memory.RECALL_SIZE)
        self.image_encoder: nn.ModuleList = nn.ModuleList(KeypointEncoder(task_size) for _ in range(self.camera_count))
        self.feature_gates = FeatureGates(self.camera_count, int(statistics["demonstration_count"]))
        self.memory = memory.Memory(visual_size + joint_count + task_size)
        self.keyframe_head = KeyframeHead(*head_input_sizes, joint_count)
        self.action_head = ActionHead(*head_input_sizes, (self.chunk_length, joint_count), options.width)
        self.describer = Describer(joint_count, scene_size, task_size)
        self.observation_predictor = ObservationPredictor(
            2 * joint_count, feature_count, spec.joints.has_load, statistics["steady_state_error"]
        )
        low, high = self.joint_scale.normalize(torch.tensor([spec.joints.low, spec.joints.high]))
        margin = _RANGE_MARGIN_FRACTION * (high - low)
        max_speeds = torch.tensor(spec.joints.max_speed_per_s) / self.joint_scale.scale
        min_vision_std = make_column_values(_COLUMNS * self.camera_count, **_MIN_FEATURE_STDS)
        min_stds = (
            _STEADY_STATE_STD_FRACTION * statistics["steady_state_error"] * self.joint_scale.scale,
            min_vision_std if self.camera_count else torch.zeros(feature_count),
            torch.full((joint_count if spec.joints.has_load else 0,), _MIN_LOAD_STD),
        )
        self.register_buffer("goal_bounds", torch.stack([low - margin, high + margin]))
        self.register_buffer("max_waypoint_step", max_speeds * spec.tick_period_s / spec.waypoint_count)
        self.register_buffer("min_variance", torch.cat(min_stds).square(), persistent=False)
        self.register_buffer("task_token_ids", statistics["task_token_ids"])
        self.register_buffer("chunk_scale", statistics["chunk_scale"])
        self.register_buffer("min_initial_features", torch.zeros(feature_count))
        self.register_buffer("area_mask", make_column_values(_COLUMNS, a=1.0), persistent=False)

    @classmethod
    def make_vision_spec(cls, camera_names: tuple[str, ...]) -> VisionSpec:
        return VisionSpec(len(camera_names) * len(_COLUMNS), camera_names, FRAME_SIZE)

    @classmethod
    def get_target_path(cls, episode: Episode) -> FloatArray:
        goals, _ = episode.pause_free_path
        waypoint_count = 1 if episode.aligned_waypoints is None else episode.aligned_waypoints.shape[1]
        return pad_or_truncate(goals, len(goals) + waypoint_count)[::waypoint_count]

    @classmethod
    def compute_statistics(cls, spec: PolicySpec, episodes: Sequence[Episode]) -> DatasetStatistics:
        joint_scale = compute_range_scale([episode.commanded_path for episode in episodes])
        half_ranges = joint_scale[1].numpy()
        tick_counts = [len(episode.joints) for episode in episodes]
        max_chunk_ticks = _MAX_CHUNK_EPISODE_FRACTION * np.median(tick_counts)
        chunk_ticks = int(
            np.clip(round(min(_MAX_CHUNK_DURATION_S / spec.tick_period_s, max_chunk_ticks)), *_CHUNK_TICK_RANGE)
        )
        chunk_length = chunk_ticks * spec.waypoint_count + 1
        offsets = [np.abs(extract_chunks(episode, chunk_length) - episode.joints[:, None]) for episode in episodes]
        mean_offsets = np.mean([offset.mean(axis=0) for offset in offsets], axis=0) / half_ranges + 0.005
        joint_weights = np.sqrt(mean_offsets.mean(axis=0) / mean_offsets.mean())
        horizon_ticks = round(DISPLACEMENT_HORIZON * chunk_ticks)
        displacements = np.concatenate(
            [episode.joints[horizon_ticks:] - episode.joints[:-horizon_ticks] for episode in episodes]
        ) / half_ranges.astype(float)
        covariance = displacements.T @ displacements / max(len(displacements), 1) + 1e-6 * np.eye(spec.joints.count)
        reversible_pairs = find_reversible_pairs(spec.grammar, episodes)
        tasks = sorted({episode.task_tokens for episode in episodes})
        task_token_ids = torch.tensor([spec.grammar.encode(tokens) for tokens in tasks])
        task_features = InstructionFeaturizer(spec.grammar, reversible_pairs)(task_token_ids)
        task_mean = task_features.mean(dim=0)
        task_spread = (task_features - task_mean).norm(dim=1).mean().clamp(min=0.5)
        if spec.vision.camera_names:
            vision_scale = make_identity_scale(spec.vision.feature_count)
        else:
            vision_scale = compute_range_scale([episode.vision for episode in episodes])
        return {
            "joint_scale": joint_scale,
            "vision_scale": vision_scale,
            "task_scale": torch.stack([task_mean, task_spread.expand_as(task_mean)]),
            "chunk_scale": torch.from_numpy(1.5 * mean_offsets.mean(axis=1, keepdims=True) * joint_weights).float(),
            "displacement_covariance_root": torch.from_numpy(np.linalg.cholesky(covariance)).float(),
            "steady_state_error": measure_steady_state_error(episodes) / joint_scale[1],
            "reversible_pairs": reversible_pairs,
            "task_token_ids": task_token_ids,
            "demonstration_count": torch.tensor(len(episodes)),
            "tick_count": torch.tensor(sum(tick_counts)),
        }

    def encode_task(self, token_ids: Tensor) -> Tensor:
        """Centered, so that the words which all tasks share have no effect."""
        return self.task_scale.normalize(self.instruction_featurizer(token_ids))

    def encode_frames(self, frames: Tensor, token_ids: Tensor) -> Tensor:
        """A feature whose gate is closed is zero."""
        task_features = self.encode_task(token_ids)
        features = [
            encoder(compute_log_images(frames[:, index]), task_features).features
            for index, encoder in enumerate(self.image_encoder)
        ]
        return torch.cat(features, dim=1) * self.get_vision_mask()

    def get_vision_mask(self) -> Tensor:
        return nn.functional.pad(self.feature_gates.get_open_mask().float(), (0, len(SCENE_COLUMNS)), value=1).flatten()

    def split_vision(self, vision: Tensor) -> tuple[Tensor, Tensor]:
        """The normalized features that drive the arm, and those that describe it. Feature rows serve as both."""
        features = self.vision_scale.normalize(vision)
        if not self.camera_count:
            return features, features
        features = features.unflatten(-1, (self.camera_count, -1))
        task_size = len(TASK_COLUMNS)
        return features[..., :task_size].flatten(-2), features[..., task_size:].flatten(-2)

    def make_keyframe_finder(self) -> KeyframeFinder:
        return KeyframeFinder(self.gripper_indices, self.joint_scale.scale.cpu().numpy())

    def make_tick_table(self, episodes: Sequence[Episode]) -> TickTable:
        """Its task indices refer to `task_token_ids`."""
        index_by_token_ids = {tuple(token_ids): index for index, token_ids in enumerate(self.task_token_ids.tolist())}
        indices = [index_by_token_ids[tuple(self.spec.grammar.encode(episode.task_tokens))] for episode in episodes]
        finder = self.make_keyframe_finder()
        return TickTable(episodes, indices, self.chunk_length, self.spec.waypoint_count, finder, self.device)

    def get_relative_chunks(self, table: TickTable, rows: Tensor) -> Tensor:
        return torch.div(table.chunks[rows] - table.joints[rows][:, None], self.joint_scale.scale)

    def get_state_sizes(self) -> dict[str, int]:
        joint_count = self.spec.joints.count
        return {
            "hidden": 2 * memory.HIDDEN_SIZE,
            "task": self.instruction_featurizer.output_size,
            "chunk": self.chunk_length * joint_count,
            **dict.fromkeys(("held", "target", "joints"), joint_count),
            "vision": self.spec.vision.feature_count,
            **dict.fromkeys(("quantile", "first", "moving", "awake"), 1),
        }

    def begin(
        self, token_ids: Tensor, joints: Tensor, vision: Tensor, sampling_quantile: Tensor, state: RecurrentState
    ) -> RecurrentState:
        pose = self.joint_scale.normalize(joints)
        return {
            "hidden": torch.zeros_like(state["hidden"]),
            "task": self.encode_task(token_ids),
            "quantile": sampling_quantile,
            "first": torch.ones_like(sampling_quantile),
            "moving": torch.ones_like(sampling_quantile),
            **TickInputs(pose, pose, self.vision_scale.normalize(vision))._asdict(),
        }

    def compute_novelty_scores(self, token_ids: Tensor, vision: Tensor, state: RecurrentState) -> Tensor | None:
        """Masks that are emptier than at the start of any demonstration mean a missing object or a covered camera."""
        if not self.camera_count:
            return None
        min_features = self.min_initial_features.view(self.camera_count, -1)
        shortfalls = (min_features - vision.view_as(min_features)).relu() * self.area_mask
        missing_fractions = shortfalls / (min_features - EMPTY_AREA_FEATURE).clamp(min=2 * _MISSING_OBJECT_AREA)
        query_norms = sum(encoder.color_masks.task_queries.norm(dim=1) for encoder in self.image_encoder.children())  # type: ignore[operator, union-attr]
        word_effects = nn.functional.pad(state["task"][0].abs() * query_norms, (1, 0))[token_ids]
        word_scores = missing_fractions[:, : len(TASK_COLUMNS)].max() * word_effects / (word_effects.max() + 1e-6)
        area_counts = (self.get_vision_mask().view_as(shortfalls) * self.area_mask).sum(dim=1)
        scene_score = (shortfalls.sum(dim=1) / area_counts).max().reshape(1, 1) / _MISSING_OBJECT_AREA
        return torch.cat([scene_score, _EMPTY_MASK_WORD_SCORE * word_scores], dim=-1)

    def step(self, joints: Tensor, vision: Tensor, state: RecurrentState) -> tuple[Tensor, Tensor, RecurrentState]:
        pose = self.joint_scale.normalize(joints)
        visual_features, _ = self.split_vision(vision)
        is_first = state["first"] > 0
        is_moving = state["moving"] > 0
        hidden = self.memory.update_state(join_memory_inputs(visual_features, pose, state["task"]), state["hidden"])
        recall, done_logits = self.memory.decode_outputs(hidden[:, : memory.HIDDEN_SIZE])
        head_inputs = (visual_features, state["task"], torch.cat([pose, recall], dim=-1))
        keyframe_offset = self.keyframe_head(*head_inputs, pose) - pose if self.gripper_indices else 0 * pose
        embedding = self.action_head.embed_observation(*head_inputs, keyframe_offset)
        remaining_indices = (torch.arange(self.chunk_length) + self.spec.waypoint_count).clamp(
            max=self.chunk_length - 1
        )
        previous_chunk = state["chunk"].view(self.chunk_length, -1)[remaining_indices]
        estimate = (previous_chunk[None] - pose) / self.chunk_scale
        chunk = (
            pose + self.action_head.plan_chunk(embedding, estimate, is_first, state["quantile"])[0] * self.chunk_scale
        )
        continuation = torch.where(is_first, chunk, previous_chunk - previous_chunk[:1] + state["held"])
        waypoints = self._fade_waypoints(continuation, chunk)
        # Between tasks the target is latched and the memory frozen, so that nothing drifts.
        waypoints = torch.where(is_moving, waypoints, torch.where(state["awake"] > 0, state["held"], pose))
        done = torch.where(is_moving, done_logits.sigmoid(), 1.0)
        state_updates = {
            "hidden": torch.where(is_moving, hidden, state["hidden"]),
            "chunk": torch.where(is_moving, chunk.reshape(1, -1), state["chunk"]),
            "held": waypoints[-1:],
            "first": torch.zeros_like(done),
            "moving": (done < 0.5).float(),
            "awake": torch.ones_like(done),
        }
        return self.joint_scale.denormalize(waypoints).reshape(1, -1), done, state_updates

    def predict(
        self, target: Tensor, joints: Tensor, vision: Tensor, load: Tensor, state: RecurrentState
    ) -> tuple[Tensor, Tensor, RecurrentState]:
        current = TickInputs(
            self.joint_scale.normalize(target), self.joint_scale.normalize(joints), self.vision_scale.normalize(vision)
        )
        predictions = self.predict_observation(current, TickInputs(*(state[name] for name in TickInputs._fields)))
        for name, normalizer in (("joints", self.joint_scale), ("vision", self.vision_scale)):
            predictions[name] = predictions[name].denormalize(normalizer)
        means, variances = zip(*predictions.values(), strict=True)
        return torch.cat(means, dim=-1), torch.cat(variances, dim=-1) + self.min_variance, current._asdict()

    def predict_observation(self, current: TickInputs, previous: TickInputs) -> dict[str, GaussianPrediction]:
        context = torch.cat([current.joints, 8 * (current.target - current.joints)], dim=-1)
        predictions: dict[str, GaussianPrediction] = self.observation_predictor(
            context, torch.zeros_like(current.vision), current, previous
        )
        return predictions

    def describe_motion(self, joint_path: Tensor, vision_sequence: Tensor, tick_counts: Tensor) -> dict[str, Tensor]:
        is_recorded = (torch.arange(joint_path.shape[1]) < tick_counts).float()
        logits = self.describer(
            self.joint_scale.normalize(joint_path),
            self.split_vision(vision_sequence)[1],
            is_recorded,
            self.encode_task(self.task_token_ids),
        )
        return {"sentence": nn.functional.pad(self.task_token_ids, (0, 0, 1, 0))[logits.argmax(dim=-1)]}

    def _fade_waypoints(self, continuation: Tensor, chunk: Tensor) -> Tensor:
        """The next tick of `chunk`, kept within the demonstrated speed and range.

        It fades in from `continuation`, the rest of the previous plan, so that the velocity is continuous.
        """
        waypoint_count = self.spec.waypoint_count
        goal = continuation[:1]
        waypoints = []
        for index in range(1, waypoint_count + 1):
            weight = math.sin(math.pi / 2 * index / waypoint_count) ** 2
            setpoint = torch.lerp(continuation[index], chunk[index], weight).clamp(*self.goal_bounds.unbind())
            goal = goal + (setpoint - goal).clamp(-self.max_waypoint_step, self.max_waypoint_step)
            waypoints.append(goal)
        return torch.cat(waypoints)


def join_memory_inputs(visual_features: Tensor, poses: Tensor, task_features: Tensor) -> Tensor:
    return torch.cat([0.5 * visual_features, 2 * poses, task_features], dim=-1)
