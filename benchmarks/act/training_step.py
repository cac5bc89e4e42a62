"""One optimizer step of LeRobot's ACT, on frames in device memory. On a GPU it replays a CUDA graph."""

import copy

import numpy as np
import torch
from lerobot.utils.constants import OBS_IMAGES
from schema import ACTION_KEY, IMAGE_KEYS, STATE_KEY, TASK_KEY

PADDING_KEY = "action_is_pad"
_WARMUP_STEP_COUNT = 3
_NORMALIZATION_EPSILON = 1e-8


class FrameCache:
    """Gives the batches of LeRobot's data loader and preprocessor, without video decoding."""

    def __init__(self, episode_paths, statistics, chunk_size, device):
        episodes = [np.load(path) for path in episode_paths]
        self._columns = {
            key: torch.cat([torch.from_numpy(episode[key]).to(device) for episode in episodes])
            for key in (STATE_KEY, TASK_KEY, ACTION_KEY, *IMAGE_KEYS.values())
        }
        lengths = torch.tensor([len(episode[ACTION_KEY]) for episode in episodes])
        self._last_indices = (lengths.cumsum(0) - 1).repeat_interleave(lengths).to(device)
        self._chunk_offsets = torch.arange(chunk_size, device=device)
        self._moments = {
            key: (statistics[key]["mean"].to(device), statistics[key]["std"].to(device) + _NORMALIZATION_EPSILON)
            for key in (STATE_KEY, ACTION_KEY, *IMAGE_KEYS.values())
        }
        self.frame_count = len(self._last_indices)

    def get_batch(self, frame_indices):
        batch = {key: self._columns[key][frame_indices] for key in (STATE_KEY, TASK_KEY)}
        for key in IMAGE_KEYS.values():
            batch[key] = self._columns[key][frame_indices].permute(0, 3, 1, 2) / 255
        chunk_indices = frame_indices[:, None] + self._chunk_offsets
        last_indices = self._last_indices[frame_indices, None]
        batch[ACTION_KEY] = self._columns[ACTION_KEY][chunk_indices.minimum(last_indices)]
        batch[PADDING_KEY] = chunk_indices > last_indices
        return batch | {key: (batch[key] - mean) / std for key, (mean, std) in self._moments.items()}


class _PrecomputedBackbone(torch.nn.Module):
    def forward(self, feature_map):
        return {"feature_map": feature_map}


class CapturableLoss(torch.nn.Module):
    """The loss of `ACTPolicy.forward`, which cannot be captured in a CUDA graph because it calls `Tensor.item`.

    All cameras share one backbone call, which halves its kernel launches. The batch norms are frozen, so it is exact.
    """

    def __init__(self, policy):
        super().__init__()
        self.kl_weight = policy.config.kl_weight
        self.image_keys = list(policy.config.image_features)
        self.backbone = policy.model.backbone
        self.transformer = copy.copy(policy.model)
        self.transformer._modules = policy.model._modules | {"backbone": _PrecomputedBackbone()}

    def forward(self, batch):
        feature_maps = self.backbone(torch.cat([batch[key] for key in self.image_keys]))["feature_map"]
        actions, (mean, log_variance) = self.transformer(batch | {OBS_IMAGES: feature_maps.chunk(len(self.image_keys))})
        is_valid = ~batch[PADDING_KEY]
        action_error = ((actions - batch[ACTION_KEY]).abs().mean(-1) * is_valid).sum() / is_valid.sum()
        kl_divergence = (mean.square() + log_variance.expm1() - log_variance).sum(-1).mean() / 2
        return action_error + self.kl_weight * kl_divergence


def check_loss_parity(policy, batch):
    """Compare with LeRobot's loss, under the same dropout masks and latent sample."""
    with torch.no_grad():
        with torch.random.fork_rng():
            expected_loss, _ = policy(batch)
        torch.testing.assert_close(CapturableLoss(policy)(batch), expected_loss, rtol=1e-3, atol=0)


class TrainingStep:
    def __init__(self, policy, frame_cache, batch_size, device):
        self._is_cuda = device == "cuda"
        self._frame_cache = frame_cache
        self._frame_indices = torch.arange(batch_size, device=device)
        policy.model.backbone.to(memory_format=torch.channels_last)
        check_loss_parity(policy, frame_cache.get_batch(self._frame_indices))
        self._compute_loss = torch.compile(CapturableLoss(policy), dynamic=False, disable=not self._is_cuda)
        self._parameters = list(policy.parameters())
        preset = policy.config.get_optimizer_preset()
        self._max_gradient_norm = preset.grad_clip_norm
        self._optimizer = torch.optim.AdamW(
            policy.get_optim_params(),
            preset.lr,
            preset.betas,
            preset.eps,
            preset.weight_decay,
            fused=True,
            capturable=self._is_cuda,
        )
        self._step_count = 0
        self._graph = None
        self._loss = None

    def run_step(self, frame_indices):
        """Return the loss as a tensor, which the next step may overwrite."""
        self._frame_indices.copy_(frame_indices)
        if self._is_cuda and self._step_count == _WARMUP_STEP_COUNT:
            self._optimizer.zero_grad()
            self._graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self._graph, stream=torch.cuda.current_stream()):
                self._update_parameters()
        if self._graph is None:
            self._update_parameters()
        else:
            self._graph.replay()
        self._step_count += 1
        return self._loss

    def _update_parameters(self):
        self._optimizer.zero_grad()
        loss = self._compute_loss(self._frame_cache.get_batch(self._frame_indices))
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self._parameters, self._max_gradient_norm)
        self._optimizer.step()
        self._loss = loss.detach()
