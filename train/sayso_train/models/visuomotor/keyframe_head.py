"""Predicts the next keyframe, which the action head then steers toward."""

import torch
from torch import Tensor, nn

from sayso_train.models.visuomotor.input_layer import InputLayer

_HIDDEN_SIZE = 128
_ERROR_SCALE = 0.2


class KeyframeHead(nn.Module):
    """Blends two estimates: a fixed camera gives an absolute pose, and a wrist camera an offset from the joints."""

    def __init__(self, visual_size: int, task_size: int, context_size: int, joint_count: int) -> None:
        super().__init__()
        self.input_layer = InputLayer(visual_size, task_size, context_size, _HIDDEN_SIZE)
        self.layers = nn.Sequential(
            nn.SiLU(), nn.Linear(_HIDDEN_SIZE, _HIDDEN_SIZE), nn.SiLU(), nn.Linear(_HIDDEN_SIZE, 2 * joint_count + 1)
        )

    def forward(self, visual_features: Tensor, task_features: Tensor, context: Tensor, poses: Tensor) -> Tensor:
        outputs = self.layers(self.input_layer(visual_features, task_features, context))
        absolute_poses, offsets, blend_logits = outputs.split(poses.shape[-1], dim=-1)
        return torch.lerp(absolute_poses, poses + offsets, blend_logits.sigmoid())


def compute_keyframe_errors(keyframes: Tensor, expected_keyframes: Tensor) -> Tensor:
    """Logarithmic for large errors, which arise where it is ambiguous whether a keyframe has been passed."""
    return 2 * _ERROR_SCALE * ((keyframes - expected_keyframes).abs() / _ERROR_SCALE).log1p().mean(dim=-1)
