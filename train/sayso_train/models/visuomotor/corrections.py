"""Synthesizes the corrections that demonstrations lack.

A demonstrator is rarely off course, so the data does not show how to get back. A small network learns how the
keypoints move with the joints. Training then displaces the arm, moves the keypoints to match, and asks for a chunk
that returns to the demonstrated path.
"""

import torch
from torch import Tensor, nn

_HIDDEN_SIZE = 32
_DISPLACEMENT_FRACTION = 0.3
"""The typical displacement, as a fraction of the demonstrations' motion in `DISPLACEMENT_HORIZON`."""
DISPLACEMENT_HORIZON = 0.5
_CORRELATION_TIME = 0.7
_RECOVERY_TIME = 0.2
"""The three times are in chunk durations."""


class VisualJacobian(nn.Module):
    def __init__(self, feature_count: int, joint_count: int) -> None:
        super().__init__()
        output_layer = nn.Linear(_HIDDEN_SIZE, feature_count * joint_count)
        nn.init.normal_(output_layer.weight, std=0.01)
        nn.init.zeros_(output_layer.bias)
        self.layers = nn.Sequential(nn.Linear(feature_count + joint_count, _HIDDEN_SIZE), nn.SiLU(), output_layer)

    def forward(self, visual_features: Tensor, poses: Tensor, displacements: Tensor) -> Tensor:
        """The change in `visual_features` when the joints move by `displacements`."""
        jacobians = self.layers(torch.cat([visual_features, poses], dim=-1)).unflatten(-1, (-1, poses.shape[-1]))
        change: Tensor = (jacobians * displacements[..., None, :]).sum(dim=-1)
        return change


def sample_displacements(poses: Tensor, covariance_root: Tensor, ticks_per_chunk: int) -> Tensor:
    """Smooth in time, and along the directions in which the demonstrations move. `poses` is (episode, tick, joint)."""
    times = torch.arange(poses.shape[1], device=poses.device) / ticks_per_chunk
    kernel = (-((times[:, None] - times) / _CORRELATION_TIME).square()).exp()
    noise = nn.functional.normalize(kernel, dim=1) @ torch.randn_like(poses)
    return 2 * _DISPLACEMENT_FRACTION * torch.rand_like(poses[:, :1, :1]) * noise @ covariance_root.T


def compute_recovery(displacements: Tensor, chunk_length: int) -> Tensor:
    """What a chunk, relative to the displaced joints, must add to return to the demonstrated path."""
    times = torch.linspace(0, 1, chunk_length, device=displacements.device)
    return displacements[..., None, :] * (-times[:, None] / _RECOVERY_TIME).expm1()
