"""Denoises an action chunk: the joint goals of the next second, relative to the measured joints."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import smooth_l1_loss

from sayso_train.models.visuomotor.input_layer import InputLayer

_DCT_COEFFICIENT_COUNT = 6
_SIGNAL_FRACTIONS = (0.3, 0.7)
"""The flow times of the denoising passes, from 0 for pure noise to 1 for a clean chunk."""
_MAX_TRAINING_SIGNAL_FRACTION = 0.8
_PURE_NOISE_PROBABILITY = 0.4
_VISUAL_PENALTY_WEIGHT = 0.0003


class ActionHead(nn.Module):
    """Flow matching that predicts the clean chunk. With no estimate to denoise, it is plain L1 regression."""

    dct_basis: Tensor
    noise_frequencies: Tensor

    def __init__(
        self, visual_size: int, task_size: int, context_size: int, chunk_shape: tuple[int, int], hidden_size: int
    ) -> None:
        super().__init__()
        self._chunk_shape = chunk_shape
        chunk_length, joint_count = chunk_shape
        frequencies = torch.arange(min(_DCT_COEFFICIENT_COUNT, chunk_length))[:, None]
        basis = torch.cos(math.pi * (torch.arange(chunk_length) + 0.5) * frequencies / chunk_length) / chunk_length
        self.register_buffer("dct_basis", torch.where(frequencies > 0, 2 * basis, basis))
        self.noise_size = len(frequencies) * joint_count
        self.register_buffer("noise_frequencies", 2 * math.pi * (torch.randperm(self.noise_size) + 1.0))
        self.input_layer = InputLayer(visual_size, task_size, context_size + joint_count, hidden_size)
        self.estimate_input = nn.Linear(self.noise_size + 1, hidden_size, bias=False)
        self.layers = nn.Sequential(
            nn.SiLU(),
            nn.Linear(hidden_size, hidden_size),
            nn.SiLU(),
            nn.Linear(hidden_size, hidden_size),
            nn.SiLU(),
            nn.Linear(hidden_size, math.prod(chunk_shape)),
        )

    def embed_observation(
        self, visual_features: Tensor, task_features: Tensor, context: Tensor, keyframe_offsets: Tensor
    ) -> Tensor:
        magnified_offsets = 2 * torch.asinh(4 * keyframe_offsets)
        embedding: Tensor = self.input_layer(
            visual_features, task_features, torch.cat([context, magnified_offsets], -1)
        )
        return embedding

    def regress_chunk(self, embedding: Tensor) -> Tensor:
        chunk: Tensor = self.layers(embedding).unflatten(-1, self._chunk_shape)
        return chunk

    def denoise_for_training(self, embedding: Tensor, clean_chunks: Tensor) -> Tensor:
        quantiles = torch.rand_like(embedding[..., :1])
        ramp = (quantiles - _PURE_NOISE_PROBABILITY).relu() / (1 - _PURE_NOISE_PROBABILITY)
        noise = embedding.new_empty(*embedding.shape[:-1], self.noise_size).normal_()
        return self._denoise_chunk(embedding, clean_chunks, _MAX_TRAINING_SIGNAL_FRACTION * ramp, noise)

    def plan_chunk(self, embedding: Tensor, previous_chunk: Tensor, is_first: Tensor, quantile: Tensor) -> Tensor:
        """Refine the rest of the previous chunk, which keeps its mode. An episode's first is sampled by `quantile`."""
        chunk = torch.where(is_first[..., None], self.regress_chunk(embedding), previous_chunk)
        noise = torch.where(is_first, math.sqrt(2) * torch.sin(self.noise_frequencies * quantile), 0.0)
        for signal_fraction in _SIGNAL_FRACTIONS:
            chunk = self._denoise_chunk(embedding, chunk, torch.full_like(quantile, signal_fraction), noise)
            noise = torch.zeros_like(noise)
        return chunk

    def compute_penalty(self) -> Tensor:
        """Group lassos that drop the inputs which the actions do not need."""
        visual_norms = (self.input_layer.visual_input.weight.square().sum(dim=0) + 1e-8).sqrt()
        return _VISUAL_PENALTY_WEIGHT * visual_norms.sum() + self.input_layer.compute_task_penalty()

    def _denoise_chunk(self, embedding: Tensor, chunks: Tensor, signal_fraction: Tensor, noise: Tensor) -> Tensor:
        noisy_coefficients = torch.lerp(noise, (self.dct_basis @ chunks).flatten(-2), signal_fraction)
        wiener_gain = signal_fraction / (signal_fraction.square() + (1 - signal_fraction).square())
        estimate = torch.cat([wiener_gain * noisy_coefficients, signal_fraction], dim=-1)
        return self.regress_chunk(embedding + self.estimate_input(estimate))


def compute_chunk_errors(chunks: Tensor, expected_chunks: Tensor) -> Tensor:
    return smooth_l1_loss(chunks, expected_chunks, beta=0.05, reduction="none").mean(dim=(-2, -1))
