"""The interface between a policy model, the trainer and the ONNX export."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import msgspec
import numpy as np
import torch
from torch import Tensor, nn

from sayso_runtime.bundle.manifest import PolicySpec, VisionSpec
from sayso_runtime.common.arrays import FloatArray
from sayso_train.data.episodes import Episode
from sayso_train.data.frame_cache import release_cached_pages

RecurrentState = dict[str, Tensor]
DatasetStatistics = dict[str, Tensor]
"""Tensors computed from the training episodes before training, such as normalization scales. Stored in checkpoints."""
LossFunction = Callable[[], Tensor]
"""Samples a batch and returns its loss."""


class ModelOptions(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The hyperparameters that `--set` can override."""


@dataclass(frozen=True)
class TrainingStage:
    """One phase of a model's training, with its own optimizer and loss."""

    name: str
    step_count: int
    learning_rate: float
    trainable_module: nn.Module
    make_loss_function: Callable[[Sequence[Episode]], LossFunction]
    """Called once the earlier stages have finished, so it may cache their results."""
    weight_decay: float = 0.0
    thread_count: int = 1
    """Only convolutions are large enough to parallelize. Elsewhere a second thread only adds CPU time."""
    step_cost: float = 1.0
    """The time of one step, relative to the model's other stages. It weights the estimate of the time left."""
    uses_unpaired_data: bool = False
    """Whether the stage also receives episodes that have only a task or only a motion."""
    uses_encoded_frames: bool = False
    """Whether its episodes have `vision` from the image encoder, which no later stage may train."""
    finalize: Callable[[Sequence[Episode]], None] = lambda _: None
    """Called with the training episodes after the last step."""


class PolicyModel(nn.Module, ABC):
    """A policy as a single-step recurrent cell. Inputs and outputs are in dataset units, and the state starts at zero.

    A method returns only the state entries that it changes. models/graphs.py maps the methods to ONNX graphs.
    """

    frame_size: ClassVar[tuple[int, int]]
    options_type: ClassVar[type[ModelOptions]] = ModelOptions
    ticks_per_word: ClassVar[int] = 0
    outputs_waypoints: ClassVar[bool] = False
    speed_quantile: ClassVar[float] = 1.0
    """The quantile of the demonstrated speeds that the policy stays under."""
    image_encoder: nn.Module
    """Maps camera frames to vision features. Set only if the policy has cameras."""

    def __init__(self, spec: PolicySpec, statistics: DatasetStatistics, options: Any) -> None:
        super().__init__()
        self.spec = spec
        self.statistics = statistics
        self.stage_fraction = 1.0
        """The completed fraction of the stage that is training, for a loss with a schedule."""

    @classmethod
    @abstractmethod
    def make_vision_spec(cls, camera_names: tuple[str, ...]) -> VisionSpec: ...

    @classmethod
    @abstractmethod
    def compute_statistics(cls, spec: PolicySpec, episodes: Sequence[Episode]) -> DatasetStatistics: ...

    @abstractmethod
    def get_training_stages(self) -> list[TrainingStage]: ...

    @abstractmethod
    def get_state_sizes(self) -> dict[str, int]: ...

    @abstractmethod
    def begin(
        self, token_ids: Tensor, joints: Tensor, vision: Tensor, sampling_quantile: Tensor, state: RecurrentState
    ) -> RecurrentState:
        """Start a task. Called immediately before the first `step` of the task."""

    @abstractmethod
    def step(self, joints: Tensor, vision: Tensor, state: RecurrentState) -> tuple[Tensor, Tensor, RecurrentState]:
        """Return the waypoints in one row with the target last, the probability that the task is done, and state."""

    @abstractmethod
    def predict(
        self, target: Tensor, joints: Tensor, vision: Tensor, load: Tensor, state: RecurrentState
    ) -> tuple[Tensor, Tensor, RecurrentState]:
        """After `step`: the mean and variance of the next observation, given that `target` was sent."""

    @classmethod
    def get_target_path(cls, episode: Episode) -> FloatArray:
        """The goal that the policy is to reach at each tick."""
        return episode.target_path

    def encode_frames(self, frames: Tensor, token_ids: Tensor) -> Tensor:
        """The vision features of `frames`. They may depend on the task."""
        vision: Tensor = self.image_encoder(frames)
        return vision

    def compute_novelty_scores(self, token_ids: Tensor, vision: Tensor, state: RecurrentState) -> Tensor | None:
        """After `begin`: the scene's novelty, then each token's mismatch with the scene. None if unsupported."""
        return None

    def describe_motion(self, joint_path: Tensor, vision_sequence: Tensor, tick_counts: Tensor) -> dict[str, Tensor]:
        """Return a motion's task token IDs as `sentence`, and any shared embedding as `meaning`. Optional."""
        return {}

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @torch.no_grad()
    def encode_episode_frames(self, episodes: Sequence[Episode], feature_count: int | None = None) -> list[Episode]:
        """Return `episodes` with `vision` set to the first `feature_count` outputs of the image encoder."""

        def encode_episode(episode: Episode) -> Episode:
            if episode.frames is None:
                return episode
            frames = torch.from_numpy(np.array(episode.frames)).to(self.device)
            release_cached_pages(episode.frames)
            token_ids = torch.tensor([self.spec.grammar.encode(episode.task_tokens)], device=self.device)
            vision = self.encode_frames(frames, token_ids)
            return replace(episode, vision=vision[:, :feature_count].cpu().numpy().copy())

        return list(map(encode_episode, episodes))
