"""The training loop, shared by all stages of all models."""

import math
import os
import random
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

from sayso_bridge.errors import Refused
from sayso_train.data.episodes import Episode
from sayso_train.models.base import TrainingStage
from sayso_train.training.checkpoint import TrainingRun

CHECKPOINT_INTERVAL_S = 20.0
_VALIDATION_BATCH_COUNT = 8


class StepReport(NamedTuple):
    stage_name: str
    stage_index: int
    stage_count: int
    completed_steps: int
    total_steps: int
    """The step count of this stage."""
    completed_fraction: float
    """The estimated fraction of the whole training time."""
    loss: float


ProgressCallback = Callable[[StepReport], bool]
"""Called after each optimizer step. Returns False to save a checkpoint and pause the training."""


def train_model(
    run: TrainingRun,
    train_episodes: Sequence[Episode],
    validation_episodes: Sequence[Episode],
    unpaired_episodes: Sequence[Episode],
    on_progress: ProgressCallback,
) -> None:
    """Train from `run.progress` until the last stage ends or `on_progress` returns False, then save `run`."""
    torch.set_flush_denormal(True)  # The lasso drives weights to denormal values, which slow every step.
    run.model.to(torch.accelerator.current_accelerator(check_available=True) or "cpu")
    are_frames_encoded = False
    for stage in run.model.get_training_stages()[run.progress.stage_index :]:
        torch.set_num_threads(min(stage.thread_count, os.cpu_count() or 1))
        if stage.uses_encoded_frames and not are_frames_encoded:
            run.model.eval()
            train_episodes = run.model.encode_episode_frames(train_episodes)
            validation_episodes = run.model.encode_episode_frames(validation_episodes)
            are_frames_encoded = True
        stage_episodes = [*train_episodes, *unpaired_episodes] if stage.uses_unpaired_data else train_episodes
        if not _train_stage(run, stage, stage_episodes, on_progress):
            break
        stage.finalize(stage_episodes)
        run.progress.validation_loss[stage.name] = _compute_validation_loss(run, stage, validation_episodes)
        run.progress.stage_index += 1
        run.progress.completed_steps = 0
        run.optimizer_state = None
    torch.set_num_threads(1)
    torch.set_flush_denormal(False)
    run.model.cpu().eval()
    run.save()


def _train_stage(
    run: TrainingRun, stage: TrainingStage, train_episodes: Sequence[Episode], on_progress: ProgressCallback
) -> bool:
    """Returns False if `on_progress` paused the training."""
    progress = run.progress
    stages = run.model.get_training_stages()
    step_counts = [math.ceil(model_stage.step_count * run.config.step_multiplier) for model_stage in stages]
    stage_costs = [count * model_stage.step_cost for count, model_stage in zip(step_counts, stages, strict=True)]
    total_steps = step_counts[progress.stage_index]
    earlier_cost = sum(stage_costs[: progress.stage_index])
    parameters = list(stage.trainable_module.parameters())
    optimizer = torch.optim.AdamW(parameters, betas=(0.9, 0.99), weight_decay=stage.weight_decay, fused=True)
    if run.optimizer_state is not None:
        optimizer.load_state_dict(run.optimizer_state)
        # The fused step checks no shapes, and would write past the end of a tensor.
        if any(
            parameter_state["exp_avg"].shape != parameter.shape
            for parameter, parameter_state in optimizer.state.items()
        ):
            raise Refused(f"The checkpoint in {run.directory} does not fit the stage '{stage.name}'. Use a new --out.")
    run.model.eval()
    _seed_step_rng(run, -1)
    compute_batch_loss = stage.make_loss_function(train_episodes)
    stage.trainable_module.train()
    last_save_time_s = time.monotonic()
    last_cpu_time_s = time.process_time()
    should_continue = True
    while should_continue and progress.completed_steps < total_steps:
        _seed_step_rng(run, progress.completed_steps)
        run.model.stage_fraction = progress.completed_steps / total_steps
        optimizer.param_groups[0]["lr"] = stage.learning_rate * _compute_learning_rate_factor(run.model.stage_fraction)
        loss = compute_batch_loss()
        if not loss.isfinite():
            raise Refused(f"Training diverged in the stage '{stage.name}'. Try another --seed with a new --out.")
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(parameters, 1.0, foreach=True)
        optimizer.step()
        progress.completed_steps += 1
        progress.cpu_time_s += time.process_time() - last_cpu_time_s
        last_cpu_time_s = time.process_time()
        report = StepReport(
            stage_name=stage.name,
            stage_index=progress.stage_index,
            stage_count=len(step_counts),
            completed_steps=progress.completed_steps,
            total_steps=total_steps,
            completed_fraction=(earlier_cost + progress.completed_steps * stage.step_cost) / sum(stage_costs),
            loss=loss.item(),
        )
        should_continue = on_progress(report)
        if not should_continue or time.monotonic() - last_save_time_s > CHECKPOINT_INTERVAL_S:
            run.optimizer_state = optimizer.state_dict()
            last_save_time_s = time.monotonic()
            run.save()
    return should_continue


def _compute_validation_loss(run: TrainingRun, stage: TrainingStage, validation_episodes: Sequence[Episode]) -> float:
    run.model.eval()
    run.model.stage_fraction = 1.0
    _seed_step_rng(run, -2)
    with torch.no_grad():
        compute_batch_loss = stage.make_loss_function(validation_episodes)
        return sum(compute_batch_loss().item() for _ in range(_VALIDATION_BATCH_COUNT)) / _VALIDATION_BATCH_COUNT


def _seed_step_rng(run: TrainingRun, step_index: int) -> None:
    """Each step has its own seed, so a resumed run ends with the same weights as an uninterrupted one."""
    seed = random.Random(f"{run.config.seed} {run.progress.stage_index} {step_index}").getrandbits(63)
    torch.default_generator.manual_seed(seed)
    if run.model.device.type != "cpu":
        torch.get_device_module(run.model.device).manual_seed(seed)


def _compute_learning_rate_factor(completed_fraction: float) -> float:
    """Linear warm-up over the first 3% of the stage, with cosine decay to zero."""
    return min(1.0, 0.1 + completed_fraction / 0.03) * (1 + math.cos(math.pi * completed_fraction)) / 2
