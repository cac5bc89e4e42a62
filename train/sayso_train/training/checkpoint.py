"""The run directory that `sayso train` writes: a checkpoint with its configuration, and the validation episodes."""

import io
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch

from sayso_bridge.errors import Refused
from sayso_bridge.system.files import PRIVATE_MODE, write_atomically
from sayso_runtime.bundle.manifest import PolicySpec
from sayso_train.data.episodes import Episode
from sayso_train.data.frame_cache import release_cached_pages
from sayso_train.models import MODELS
from sayso_train.models.base import DatasetStatistics, PolicyModel
from sayso_train.training.migration import migrate_checkpoint, migrate_validation_file

FORMAT_VERSION = 2
CHECKPOINT_FILENAME = "checkpoint.pt"
VALIDATION_FILENAME = "validation.pt"


class TrainingConfig(msgspec.Struct, frozen=True):
    """Everything that determines the trained weights. A run resumes only with an equal configuration."""

    model: str
    seed: int
    step_multiplier: float
    """The value of `--effort`."""
    data_sha256: str
    spec: PolicySpec
    options: dict[str, bool | int | float] = {}

    def build_model(self, statistics: DatasetStatistics) -> PolicyModel:
        model_class = MODELS[self.model]
        return model_class(self.spec, statistics, msgspec.convert(self.options, model_class.options_type))


class TrainingProgress(msgspec.Struct):
    stage_index: int = 0
    completed_steps: int = 0
    """Completed steps of the current stage."""
    cpu_time_s: float = 0.0
    validation_loss: dict[str, float] = {}


@dataclass
class TrainingRun:
    directory: Path
    config: TrainingConfig
    model: PolicyModel
    progress: TrainingProgress
    optimizer_state: dict[str, Any] | None = None

    @property
    def is_finished(self) -> bool:
        return self.progress.stage_index == len(self.model.get_training_stages())

    def save(self) -> None:
        checkpoint = {
            "config": msgspec.to_builtins(self.config),
            "progress": msgspec.to_builtins(self.progress),
            "statistics": self.model.statistics,
            "model_state": self.model.state_dict(),
            "optimizer_state": self.optimizer_state,
        }
        _save_torch_file(self.directory / CHECKPOINT_FILENAME, checkpoint)

    @classmethod
    def load(cls, run_directory: Path) -> TrainingRun:
        checkpoint_path = run_directory / CHECKPOINT_FILENAME
        if not checkpoint_path.is_file():
            raise Refused(
                f"{run_directory} has no {CHECKPOINT_FILENAME}. Give the directory that `sayso train --out` wrote."
            )
        checkpoint = _load_torch_file(checkpoint_path, migrate_checkpoint)
        try:
            config = msgspec.convert(checkpoint["config"], TrainingConfig)
            model = config.build_model(checkpoint["statistics"])
            model.load_state_dict(checkpoint["model_state"])
            progress = msgspec.convert(checkpoint["progress"], TrainingProgress)
            return cls(run_directory, config, model.eval(), progress, checkpoint["optimizer_state"])
        except (KeyError, RuntimeError, msgspec.ValidationError) as error:
            raise _make_invalid_file_error(checkpoint_path) from error

    def save_validation_episodes(self, episodes: list[Episode]) -> None:
        path = self.directory / VALIDATION_FILENAME
        if path.exists() and not (self.directory / CHECKPOINT_FILENAME).exists():
            _load_torch_file(path, migrate_validation_file)  # Raises rather than overwrite another program's file.
        episode_fields = (vars(episode) | {"phase_shifted_copies": ()} for episode in episodes)
        records = [
            {name: torch.tensor(value) if isinstance(value, np.ndarray) else value for name, value in record.items()}
            for record in episode_fields
        ]
        release_cached_pages(episodes[0].frames)
        _save_torch_file(path, {"episodes": records})

    def load_validation_episodes(self) -> list[Episode]:
        """The held-out episodes. They are stored with the run so that export does not need the dataset."""
        records = _load_torch_file(self.directory / VALIDATION_FILENAME, migrate_validation_file)["episodes"]
        return [Episode(**{name: _tensor_to_numpy(value) for name, value in record.items()}) for record in records]


def _tensor_to_numpy(value: Any) -> Any:
    return value.numpy() if isinstance(value, torch.Tensor) else value


def _save_torch_file(path: Path, contents: dict[str, Any]) -> None:
    buffer = io.BytesIO()
    torch.save({"format_version": FORMAT_VERSION, **contents}, buffer)
    write_atomically(path, buffer.getbuffer(), PRIVATE_MODE)


def _load_torch_file(path: Path, migrate_format_1: Callable[[dict[str, Any]], dict[str, Any]]) -> dict[str, Any]:
    try:
        contents: dict[str, Any] = torch.load(path, map_location="cpu", weights_only=True)
        is_newer_format = contents["format_version"] > FORMAT_VERSION
        if contents["format_version"] == 1:
            contents = migrate_format_1(contents)
    except Exception as error:  # torch.load raises many exception types for a corrupt file.
        raise _make_invalid_file_error(path) from error
    if is_newer_format:
        raise Refused(f"{path} was written by a newer sayso. Upgrade sayso on this computer.")
    return contents


def _make_invalid_file_error(path: Path) -> Refused:
    return Refused(f"{path} is missing, damaged or not written by sayso. Train again with a new --out.")
