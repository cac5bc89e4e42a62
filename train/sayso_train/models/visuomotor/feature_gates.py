"""Selects the keypoints and outlines that the policy reads.

Given every keypoint, a policy tells a few demonstrations apart by irrelevant ones, such as a bystander's position.
Each therefore has a gain that is applied before the training noise, and a cost for the information that it passes.
"""

import torch
from torch import Tensor, nn

from sayso_train.models.visuomotor.keypoint_encoder import TASK_FEATURE_GROUPS, TASK_MASK_COUNT

_COST_BY_KIND = {"color": 1.0, "texture": 2.0, "outline": 0.3}
_COST_PER_NAT = 0.12
"""Divided by the number of demonstrations."""
_NOISE_GAIN = 0.1
_MIN_OPEN_GAIN = 0.35
"""Relative to the camera's largest gain."""
_LOGIT_GAIN = 4.0


class FeatureGates(nn.Module):
    group_indices: Tensor
    costs: Tensor

    def __init__(self, camera_count: int, demonstration_count: int) -> None:
        super().__init__()
        indices = [index for index, group in enumerate(TASK_FEATURE_GROUPS) for _ in group.columns]
        costs = torch.tensor([_COST_BY_KIND[group.kind] for group in TASK_FEATURE_GROUPS])
        self.logits = nn.Parameter(torch.full((camera_count, len(costs)), 0.5))
        self.register_buffer("group_indices", torch.tensor(indices), persistent=False)
        self.register_buffer("costs", costs * _COST_PER_NAT / demonstration_count, persistent=False)

    def get_gains(self) -> Tensor:
        """Shape (camera, feature)."""
        return self._get_group_gains()[:, self.group_indices]

    def get_open_mask(self) -> Tensor:
        gains = self.get_gains()
        return gains > _MIN_OPEN_GAIN * gains.amax(dim=1, keepdim=True)

    def compute_penalty(self, group_weights: Tensor) -> Tensor:
        """Each camera's best color keypoint is free, so that no camera is dropped."""
        costs = 0.5 * group_weights * self.costs * (self._get_group_gains() / _NOISE_GAIN).square().log1p()
        return costs.sum() - costs[:, :TASK_MASK_COUNT].amax(dim=1).sum()

    def _get_group_gains(self) -> Tensor:
        return (_LOGIT_GAIN * self.logits).sigmoid()
