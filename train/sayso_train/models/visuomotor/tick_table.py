"""All ticks of some episodes as one table of tensors, from which training batches are sampled."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from sayso_runtime.common.arrays import FloatArray
from sayso_train.data.episodes import Episode
from sayso_train.data.recordings import interpolate_rows
from sayso_train.models.visuomotor.keyframes import KeyframeFinder

_MIN_PAUSE_WEIGHT = 0.3
_DONE_TICKS = 1.25
"""A tick is the last if less pause-free time than this remains."""
_MAX_SEQUENCE_TICKS = 256
_LOG_SPEED_STD = 0.15


def extract_chunks(episode: Episode, chunk_length: int) -> FloatArray:
    """For each tick, its own goal and the waypoints after it. Shape (tick, chunk_length, joint)."""
    goals, indices = episode.pause_free_path
    return interpolate_rows(
        indices[:, None] + np.arange(chunk_length, dtype=float), np.arange(len(goals), dtype=float), goals
    )


class TickTable:
    """Joints and goals are in dataset units. `task_indices` and `tick_counts` have a row per episode."""

    def __init__(
        self,
        episodes: Sequence[Episode],
        task_indices: Sequence[int],
        chunk_length: int,
        waypoint_count: int,
        keyframe_finder: KeyframeFinder,
        device: torch.device,
    ) -> None:
        def concatenate_rows(arrays: Sequence[FloatArray]) -> Tensor:
            return torch.from_numpy(np.concatenate(arrays)).float().to(device)

        paths = [episode.pause_free_path for episode in episodes]
        self.task_indices = torch.tensor(task_indices, device=device)
        self.joints = concatenate_rows([episode.joints for episode in episodes])
        self.vision = concatenate_rows([episode.vision for episode in episodes])
        self.commanded_goals = concatenate_rows([episode.commanded_path for episode in episodes])
        self.load = concatenate_rows(
            [0 * episode.joints if episode.load is None else episode.load for episode in episodes]
        )
        self.chunks = concatenate_rows([extract_chunks(episode, chunk_length) for episode in episodes])
        keyframes, imitation_weights = zip(*map(keyframe_finder.label_ticks, episodes), strict=True)
        self.keyframes = concatenate_rows(keyframes)
        remaining_ticks = concatenate_rows([len(goals) - 1 - indices for goals, indices in paths]) / waypoint_count
        self.is_done = (remaining_ticks < _DONE_TICKS).float()
        activity = concatenate_rows([np.gradient(indices) for _, indices in paths]) / waypoint_count
        self.weights = activity.clamp(min=_MIN_PAUSE_WEIGHT) * concatenate_rows(imitation_weights)
        self.tick_counts = np.array([len(episode.joints) for episode in episodes])
        self._first_rows = np.cumsum(self.tick_counts) - self.tick_counts
        self.episode_indices = np.repeat(np.arange(len(episodes)), self.tick_counts)
        self.tick_indices = np.arange(len(self.joints)) - self._first_rows[self.episode_indices]
        self._cumulative_weights = self.weights.cpu().double().cumsum(dim=0).numpy()

    def sample_rows(self, row_count: int) -> NDArray[np.intp]:
        positions = make_rng().random(row_count) * self._cumulative_weights[-1]
        return np.asarray(np.searchsorted(self._cumulative_weights, positions))

    def sample_sequences(self, tick_budget: int, should_warp: bool) -> tuple[Tensor, Tensor, Tensor]:
        """Whole episodes of about `tick_budget` ticks in all: their indices, padded rows, and the mask of real rows.

        With `should_warp`, they are replayed at a random speed.
        """
        rng = make_rng()
        sequence_count = max(4, round(tick_budget / min(self.tick_counts.mean(), _MAX_SEQUENCE_TICKS)))
        episode_indices = rng.integers(len(self.tick_counts), size=sequence_count)
        sequences = []
        for index in episode_indices:
            stride = np.exp(rng.normal(0, _LOG_SPEED_STD)) if should_warp else 1
            rows = self._first_rows[index] + np.arange(0, self.tick_counts[index], stride).astype(int)
            start = np.clip(rng.integers(-_MAX_SEQUENCE_TICKS, len(rows)), 0, max(len(rows) - _MAX_SEQUENCE_TICKS, 0))
            sequences.append(torch.from_numpy(rows[start : start + _MAX_SEQUENCE_TICKS]))
        padded_rows = nn.utils.rnn.pad_sequence(sequences, batch_first=True, padding_value=-1).to(self.joints.device)
        return torch.from_numpy(episode_indices).to(padded_rows.device), padded_rows, padded_rows >= 0


def make_rng() -> np.random.Generator:
    """Seeded from PyTorch's generator, which the trainer seeds for each step."""
    return np.random.default_rng(int(torch.randint(2**31, ())))
