"""Trains LeRobot's ACT with its default hyperparameters, for a CPU-time budget or the full recipe.

Runs in LeRobot's environment. SIGTERM ends the training early, and the checkpoint is still saved.
"""

import argparse
import json
import math
import signal
import threading
import time
from importlib.metadata import version

import torch
from huggingface_hub import hf_hub_download
from lerobot.configs.types import FeatureType
from lerobot.policies.act.configuration_act import ACTConfig
from lerobot.policies.act.modeling_act import ACTPolicy
from lerobot.policies.act.processor_act import make_act_pre_post_processors
from lerobot.utils.constants import IMAGENET_STATS
from lerobot.utils.feature_utils import dataset_to_policy_features
from safetensors.torch import load_file
from schema import DATASET_DIRECTORY, IMAGE_KEYS, OUTPUT_DIRECTORY, list_episode_paths
from training_step import FrameCache, TrainingStep

# The defaults of `lerobot-train`.
RECIPE_STEP_COUNT = 100_000
BATCH_SIZE = 8
BACKBONE_REPO_ID = "timm/resnet18.tv_in1k"
"""Holds torchvision's ResNet18_Weights.IMAGENET1K_V1, which is ACT's default."""
LOG_INTERVAL_STEPS = 100


def load_statistics():
    statistics = json.loads((DATASET_DIRECTORY / "meta/stats.json").read_text())
    for key in IMAGE_KEYS.values():
        statistics[key] |= IMAGENET_STATS
    return {key: {name: torch.tensor(value) for name, value in values.items()} for key, values in statistics.items()}


def build_policy(device):
    features = dataset_to_policy_features(json.loads((DATASET_DIRECTORY / "meta/info.json").read_text())["features"])
    config = ACTConfig(
        input_features={key: feature for key, feature in features.items() if feature.type is not FeatureType.ACTION},
        output_features={key: feature for key, feature in features.items() if feature.type is FeatureType.ACTION},
        pretrained_backbone_weights=None,
        device=device,
        push_to_hub=False,
    )
    policy = ACTPolicy(config)
    weights = load_file(hf_hub_download(BACKBONE_REPO_ID, "model.safetensors"))
    policy.model.backbone.load_state_dict({name: weights[name] for name in policy.model.backbone.state_dict()})
    return policy.to(device).train()


def generate_batch_indices(frame_count, device):
    """Shuffled epochs without end. A CUDA graph needs a constant batch size, so an incomplete batch is dropped."""
    while True:
        yield from torch.randperm(frame_count)[frame_count % BATCH_SIZE :].to(device).split(BATCH_SIZE)


def run_training(training_step, batch_indices, max_step_count, max_cpu_s):
    """Only the steps count toward `max_cpu_s`: imports, data loading and saving do not."""
    terminated = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: terminated.set())
    start_cpu_s = time.process_time()
    start_s = time.monotonic()
    loss_sum = 0
    mean_losses = []
    for step_count, frame_indices in enumerate(batch_indices, 1):
        loss_sum += training_step.run_step(frame_indices)
        cpu_s = time.process_time() - start_cpu_s
        wall_s = time.monotonic() - start_s
        if step_count % LOG_INTERVAL_STEPS == 0:
            mean_losses.append(round(float(loss_sum) / LOG_INTERVAL_STEPS, 4))
            loss_sum = 0
            print(f"step {step_count}: loss {mean_losses[-1]}, {cpu_s:.0f} CPU-s, {wall_s:.1f} s", flush=True)
        if step_count >= max_step_count or cpu_s >= max_cpu_s or terminated.is_set():
            return {"step_count": step_count, "cpu_s": cpu_s, "wall_s": wall_s, "mean_losses": mean_losses}
    raise ValueError("batch_indices ended before the training.")


def save_checkpoint(policy, statistics, directory):
    policy.to("cpu", memory_format=torch.contiguous_format).save_pretrained(directory)
    for processor in make_act_pre_post_processors(policy.config, statistics):
        processor.save_pretrained(directory)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", help=f"The run's directory, under {OUTPUT_DIRECTORY}.")
    budget = parser.add_mutually_exclusive_group()
    budget.add_argument("--cpu-minutes", type=float, default=10, help="The default is sayso's budget.")
    budget.add_argument("--full-recipe", action="store_true", help=f"Train for {RECIPE_STEP_COUNT} steps.")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    run_directory = OUTPUT_DIRECTORY / options.name
    if run_directory.exists():
        parser.error(f"{run_directory} exists. Delete it, or choose another name.")
    if not (DATASET_DIRECTORY / "meta/stats.json").exists():
        parser.error(f"{DATASET_DIRECTORY} has no statistics. Run write_dataset.py first.")
    device = options.device
    torch.set_num_threads(1)  # One thread makes the most steps per CPU-second.
    torch.manual_seed(options.seed)
    if device == "cuda":
        torch.backends.cudnn.benchmark = True
        torch.backends.cuda.matmul.allow_tf32 = True  # As in `lerobot-train`.
        torch.cuda.set_stream(torch.cuda.Stream())  # The default stream cannot be captured.
    policy = build_policy(device)
    statistics = load_statistics()
    frame_cache = FrameCache(list_episode_paths(), statistics, policy.config.chunk_size, device)
    report = run_training(
        TrainingStep(policy, frame_cache, BATCH_SIZE, device),
        generate_batch_indices(frame_cache.frame_count, device),
        RECIPE_STEP_COUNT,
        math.inf if options.full_recipe else 60 * options.cpu_minutes,
    )
    save_checkpoint(policy, statistics, run_directory / "pretrained_model")
    report = {
        "seed": options.seed,
        "device": torch.cuda.get_device_name() if device == "cuda" else device,
        "versions": {name: version(name) for name in ("lerobot", "torch")},
        "frame_count": frame_cache.frame_count,
    } | report
    (run_directory / "training.json").write_text(json.dumps(report))
    print(f"Trained for {report['step_count']} steps: {report['cpu_s']:.0f} CPU-s, {report['wall_s']:.0f} s.")


if __name__ == "__main__":
    main()
