"""Perturbs keypoints as a shifted or covered camera would."""

import torch
from torch import Tensor, nn

from sayso_train.models.batches import sample_bernoulli_like
from sayso_train.models.visuomotor.keypoint_encoder import EMPTY_AREA_FEATURE, make_column_values

_SHIFT_PROBABILITY = 0.3
_SHIFT_STD = 0.12
"""In keypoint units, in which an image is 6 wide."""
_DROPOUT_PROBABILITY = 0.2


class CameraFaults(nn.Module):
    """Each fault lasts for a whole episode."""

    shift_matrix: Tensor
    empty_features: Tensor

    def __init__(self, columns: str) -> None:
        super().__init__()
        shift_matrix = torch.stack(
            [make_column_values(columns, x=_SHIFT_STD), make_column_values(columns, y=_SHIFT_STD)]
        )
        self.register_buffer("shift_matrix", shift_matrix, persistent=False)
        self.register_buffer("empty_features", make_column_values(columns, a=EMPTY_AREA_FEATURE), persistent=False)

    def forward(self, features: Tensor) -> Tensor:
        """Shape (episode, tick, camera x column). One of several cameras may be emptied, so that the others suffice."""
        features = features.unflatten(-1, (-1, len(self.empty_features)))
        if (camera_count := features.shape[2]) > 1:
            draws = torch.rand_like(features[:, :1, :1, :1]) * camera_count / _DROPOUT_PROBABILITY
            is_dropped = draws.long() == torch.arange(camera_count, device=features.device)[:, None]
            features = torch.where(is_dropped, self.empty_features, features)
        is_shifted = sample_bernoulli_like(features[:, :1, :, :1], _SHIFT_PROBABILITY)
        return (features + is_shifted * torch.randn_like(features[:, :1, :, :2]) @ self.shift_matrix).flatten(-2)
