"""The first layer of the keyframe head and of the action head."""

import torch
from torch import Tensor, nn

_TASK_PENALTY_WEIGHT = 0.003


class InputLayer(nn.Module):
    def __init__(self, visual_size: int, task_size: int, context_size: int, output_size: int) -> None:
        super().__init__()
        self.visual_input = nn.Linear(visual_size, output_size)
        self.context_input = nn.Linear(task_size + context_size, output_size, bias=False)
        self._task_size = task_size

    def forward(self, visual_features: Tensor, task_features: Tensor, context: Tensor) -> Tensor:
        outputs: Tensor = self.visual_input(visual_features) + self.context_input(
            torch.cat([task_features, context], -1)
        )
        return outputs

    def compute_task_penalty(self) -> Tensor:
        """A group lasso, so that tasks which differ only in their object share their demonstrations."""
        return _TASK_PENALTY_WEIGHT * (self.context_input.weight[:, : self._task_size].square().sum() + 1e-8).sqrt()
