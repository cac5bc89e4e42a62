"""Reduces each camera frame to keypoints: the centroids, areas and outlines of learned segmentation masks.

A color mask classifies each pixel alone, so it covers a whole object and cannot memorize a few demonstrations. A
texture mask has a receptive field of 14 pixels, and finds what color does not distinguish.
"""

import math
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, conv2d, grid_sample

from sayso_train.models.color import OPPONENT_COLOR_MATRIX

FRAME_SIZE = (96, 72)
TASK_MASK_COUNT = 4
"""Of each kind, per camera. They depend on the task, so that "red" selects the red object. They drive the arm."""
SCENE_MASK_COUNT = 3
"""Of each kind, per camera. They are independent of the task, so that a motion can be described without it."""
_OUTLINE_HARMONICS = (2, 3, 4)
"""Their phases give the orientation of an elongated, an asymmetric and a square object."""

_COLOR_STRIDE = 2
_COLOR_CHANNELS = 16
_TEXTURE_STRIDE = 4
_STEM_CHANNELS = 16
_TEXTURE_CHANNELS = 32
_BLACK_LEVEL_OFFSET = 8.0
_LOGIT_GAIN = 3.0
_INITIAL_LOGIT = -5.0
_AREA_UNIT_PX = 16
_EMPTY_MASK_AREA = 0.1
"""The centroid of a smaller mask shrinks to the image center."""
_OUTLINE_RADII = (0.8, 1.1, 1.4)
"""Relative to the radius of a disk of the mask's area."""
_OUTLINE_ANGLE_COUNT = 16
_OUTLINE_GAIN = 5.0


class FeatureGroup(NamedTuple):
    kind: Literal["color", "texture", "outline"]
    mask_index: int
    columns: str
    """A letter each: x and y from -3 to 3, the scaled logarithm of the area (a), or an outline coefficient (o)."""


TASK_FEATURE_GROUPS = (
    *(FeatureGroup("color", index, "xya") for index in range(TASK_MASK_COUNT)),
    *(FeatureGroup("texture", index, "xya") for index in range(TASK_MASK_COUNT)),
    *(FeatureGroup("outline", index, "oo") for index in range(TASK_MASK_COUNT) for _ in _OUTLINE_HARMONICS),
)
TASK_COLUMNS = "".join(group.columns for group in TASK_FEATURE_GROUPS)
SCENE_COLUMNS = "xya" * 2 * SCENE_MASK_COUNT
EMPTY_AREA_FEATURE = -1.0


def make_column_values(columns: str, **value_by_letter: float) -> Tensor:
    """Zero for the other letters."""
    return torch.tensor([value_by_letter.get(letter, 0.0) for letter in columns])


class EncoderOutputs(NamedTuple):
    features: Tensor
    """`TASK_COLUMNS`, then `SCENE_COLUMNS`."""
    spreads: Tensor
    """For each color and texture mask of the task, the standard deviation of its pixels' positions."""


class _Masks(NamedTuple):
    weights: Tensor
    centroids: Tensor
    areas: Tensor
    spreads: Tensor


class _MaskLayer(nn.Module):
    monomials: Tensor

    def __init__(self, channel_count: int, stride: int, task_feature_count: int) -> None:
        super().__init__()
        self.queries = nn.Parameter(0.15 * torch.randn(TASK_MASK_COUNT + SCENE_MASK_COUNT, channel_count))
        self.task_queries = nn.Parameter(0.07 * torch.randn(task_feature_count, TASK_MASK_COUNT * channel_count))
        self.bias = nn.Parameter(torch.zeros(TASK_MASK_COUNT + SCENE_MASK_COUNT, 1))
        cell_counts = (side // stride for side in FRAME_SIZE[::-1])
        y, x = torch.cartesian_prod(*((2 * torch.arange(count) + 1) / count - 1 for count in cell_counts)).T
        monomials = torch.stack([x, y, torch.ones_like(x), x.square() + y.square()], dim=-1)
        self.register_buffer("monomials", monomials * stride**2 / _AREA_UNIT_PX, persistent=False)

    def forward(self, cell_features: Tensor, task_features: Tensor) -> _Masks:
        """`cell_features` is (image, channel, cell)."""
        task_queries = (task_features @ self.task_queries).unflatten(-1, (TASK_MASK_COUNT, -1))
        queries = _LOGIT_GAIN * (self.queries + nn.functional.pad(task_queries, (0, 0, 0, SCENE_MASK_COUNT)))
        weights = (queries @ cell_features).add_(_LOGIT_GAIN * self.bias + _INITIAL_LOGIT).sigmoid_()
        position_sums, areas, square_sums = (weights @ self.monomials).split([2, 1, 1], dim=-1)
        means = position_sums / (areas + 1e-3)
        variances = square_sums / (areas + 1e-3) - means.square().sum(dim=-1, keepdim=True)
        spreads = (variances.relu() + 1e-3).sqrt() * (areas / (areas + 3 * _EMPTY_MASK_AREA)).detach()
        return _Masks(weights, position_sums / (areas + _EMPTY_MASK_AREA), areas, spreads)


class KeypointEncoder(nn.Module):
    """For one camera."""

    color_matrix: Tensor
    ring_offsets: Tensor
    harmonic_basis: Tensor

    def __init__(self, task_feature_count: int) -> None:
        super().__init__()
        self.color_layer = nn.Linear(3, _COLOR_CHANNELS)
        self.color_masks = _MaskLayer(_COLOR_CHANNELS, _COLOR_STRIDE, task_feature_count)
        self.stem = nn.Conv2d(3, _STEM_CHANNELS, _TEXTURE_STRIDE + 2, _TEXTURE_STRIDE, 1)
        self.context = nn.Conv2d(_STEM_CHANNELS, _TEXTURE_CHANNELS, 3, padding=1).to(memory_format=torch.channels_last)
        self.texture_masks = _MaskLayer(_TEXTURE_CHANNELS, _TEXTURE_STRIDE, task_feature_count)
        radii, angles = torch.cartesian_prod(
            torch.tensor(_OUTLINE_RADII), torch.arange(_OUTLINE_ANGLE_COUNT) * math.tau / _OUTLINE_ANGLE_COUNT
        ).T
        unit_radius = 2 * math.sqrt(_AREA_UNIT_PX / math.pi) / torch.tensor(FRAME_SIZE)
        phases = angles[:, None] * torch.tensor(_OUTLINE_HARMONICS)
        basis = torch.stack([phases.cos(), phases.sin()], dim=-1).flatten(1) * _OUTLINE_GAIN / len(angles)
        ring_offsets = radii[:, None] * torch.stack([angles.cos(), angles.sin()], dim=-1) * unit_radius
        self.register_buffer("ring_offsets", ring_offsets, persistent=False)
        self.register_buffer("harmonic_basis", basis, persistent=False)
        self.register_buffer("color_matrix", 2 * torch.tensor(OPPONENT_COLOR_MATRIX), persistent=False)

    def forward(
        self, log_images: Tensor, task_features: Tensor, image_shifts: Tensor | None = None, uses_texture: bool = True
    ) -> EncoderOutputs:
        """Undoing `image_shifts` ties each keypoint to an object. Without `uses_texture`, texture masks are empty."""
        images = log_images.permute(0, 3, 1, 2)
        color_masks = self.color_masks(self._compute_color_features(images), task_features)
        if uses_texture:
            texture_masks = self.texture_masks(self._compute_texture_features(images), task_features)
        else:
            texture_masks = _Masks(*(part.new_zeros(()).expand_as(part) for part in color_masks))
        centroids, areas, spreads = (
            torch.stack(pair, dim=1) for pair in zip(color_masks[1:], texture_masks[1:], strict=True)
        )
        if image_shifts is not None:
            centroids = centroids + areas / (areas + _EMPTY_MASK_AREA) * image_shifts[:, None, None]
        keypoints = torch.cat([3 * centroids, 0.4 * (2 * areas).log1p() + EMPTY_AREA_FEATURE], dim=-1)
        task_keypoints, scene_keypoints = keypoints.split([TASK_MASK_COUNT, SCENE_MASK_COUNT], dim=2)
        parts = (task_keypoints, self._measure_outlines(color_masks), scene_keypoints)
        features = torch.cat([part.flatten(1) for part in parts], dim=1)
        return EncoderOutputs(features, spreads[:, :, :TASK_MASK_COUNT].mean(dim=0).flatten())

    def _compute_color_features(self, images: Tensor) -> Tensor:
        # The color transform is folded into the weights, which are far smaller than the images.
        weights = (self.color_layer.weight @ self.color_matrix).expand(len(images), -1, -1)
        colors = avg_pool2d(images, _COLOR_STRIDE).flatten(2)
        return torch.baddbmm(self.color_layer.bias[:, None], weights, colors).relu_()

    def _compute_texture_features(self, images: Tensor) -> Tensor:
        kernel = torch.einsum("ochw,cd->odhw", self.stem.weight, self.color_matrix)
        kernel = kernel.contiguous(memory_format=torch.channels_last)
        features: Tensor = self.context(conv2d(images, kernel, self.stem.bias, _TEXTURE_STRIDE, 1).relu_())
        return features.relu_().flatten(2)

    def _measure_outlines(self, masks: _Masks) -> Tensor:
        """The angular Fourier coefficients of each task mask, on rings around its centroid."""
        weights, centroids, areas, _ = (part[:, :TASK_MASK_COUNT].detach().flatten(0, 1) for part in masks)
        points = centroids[:, None] + areas.sqrt()[:, None] * self.ring_offsets
        images = weights.unflatten(-1, (1, FRAME_SIZE[1] // _COLOR_STRIDE, -1))
        samples = grid_sample(images, points[:, None], align_corners=False).flatten(1)
        return torch.unflatten(samples @ self.harmonic_basis, 0, (-1, TASK_MASK_COUNT))


def compute_log_images(frames: Tensor) -> Tensor:
    """Log intensity relative to each frame's mean, which removes the exposure. Shape (image, row, column, color)."""
    rows = frames.flatten(-2).float().add_(_BLACK_LEVEL_OFFSET).log_()
    # Two short reductions round more consistently across runtimes than one long one.
    return rows.sub_(rows.mean(dim=-1, keepdim=True).mean(dim=-2, keepdim=True)).view(frames.shape)
