"""Runs the `sayso` command for the other benchmarks, and caches the bundles that they use."""

import compileall
import json
import resource
import subprocess
import sys
import time
from pathlib import Path

SAYSO_EXECUTABLE = Path(sys.executable).with_name("sayso")
WORK_DIRECTORY = Path(__file__).parents[1] / "runs/benchmarks"
"""Training runs and bundles are cached here, so an interrupted benchmark resumes."""

# Installing a wheel compiles the bytecode too, so compilation does not count as start-up time.
for source_root in ("firmware_bridge", "runtime", "train", "export"):
    compileall.compile_dir(Path(__file__).parents[1] / source_root, quiet=1)


def run_sayso(*arguments, executable=SAYSO_EXECUTABLE):
    """Return the command's JSON output, and its CPU and wall-clock time in seconds."""

    def get_children_cpu_s():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    start_cpu_s = get_children_cpu_s()
    start_s = time.monotonic()
    command = [executable, *map(str, arguments), "--json"]
    output = subprocess.check_output(command)
    return json.loads(output), get_children_cpu_s() - start_cpu_s, time.monotonic() - start_s


def get_or_train_bundle(name, source, *options):
    """Return the bundle's path, and the CPU time of its training steps in seconds."""
    bundle = WORK_DIRECTORY / f"{name}.sayso"
    result_path = WORK_DIRECTORY / f"{name}.json"
    if not result_path.exists():
        training_result, _, _ = run_sayso("train", source, "--out", WORK_DIRECTORY / name, *options)
        run_sayso("export", WORK_DIRECTORY / name, "--out", bundle)
        result_path.write_text(json.dumps(training_result))
    return bundle, json.loads(result_path.read_text())["cpu_s"]


def get_or_export_untrained_bundle(encoder_kind, tick_period_s, duration_s, joint_count):
    """Return the bundle's path. A subprocess exports it, so that this process does not import PyTorch."""
    path = WORK_DIRECTORY / f"{encoder_kind}-{tick_period_s}-{duration_s}-{joint_count}.sayso"
    if not path.exists():
        script = Path(__file__).with_name("networks.py")
        command = [sys.executable, script, path, encoder_kind, tick_period_s, duration_s, joint_count]
        subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL)
    return path
