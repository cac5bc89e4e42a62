"""Runs docs/tutorial.md on emulated SO-101 arms, from calibration to a rollout of the trained policy."""

import json
import shlex
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

from sayso_bridge.robot.robot_file import dump_robot
from support import lerobot
from support.command import has_exited, invoke_cli, read_until, run_sayso, send_line, start_sayso
from support.emulator_server import start_emulator
from support.guard_harness import COUNTS_PER_DEGREE, ROBOTS_BY_FAMILY, wait_until

ROBOT = ROBOTS_BY_FAMILY["feetech"]


def record_episode(process, leader, sign):
    """Record the base joint turning by 30° and back."""
    send_line(process, "", "Recording.")
    leader.move_by_hand(0, [sign * 30 * COUNTS_PER_DEGREE, 0])
    wait_until(lambda: not leader.is_hand_moving())
    time.sleep(0.3)
    send_line(process, "", "to keep it")


def read_tutorial_commands(substitutions):
    """Return the `sayso` commands of docs/tutorial.md, in order."""
    lines = (Path(__file__).parents[2] / "docs/tutorial.md").read_text().splitlines()
    return (
        [substitutions.get(argument, argument) for argument in shlex.split(line)[1:]]
        for line in lines
        if line.startswith("sayso ")
    )


def test_tutorial_commands_run_end_to_end(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lerobot.write_video(tmp_path / "scene.mp4", [100, 101])
    with start_emulator(ROBOT) as follower, start_emulator(ROBOT) as leader:
        commands = read_tutorial_commands(
            {"/dev/ttyACM0": follower.port_paths[0], "/dev/ttyACM1": leader.port_paths[0], "0": "scene.mp4"}
        )
        assert "sts3215" in run_sayso(*next(commands)).stdout
        for emulator in (follower, leader):
            emulator.set_hand_speed(8000)
            with start_sayso(*next(commands)) as process:
                read_until(process.stdout, "Move each joint")
                emulator.inject("sweep")
                wait_until(lambda emulator=emulator: not emulator.is_hand_moving())
                assert "Wrote" in process.communicate("\n\n", timeout=60)[0]
        assert "No fault" in run_sayso(*next(commands)).stdout
        leader.set_hand_speed(45 * COUNTS_PER_DEGREE)
        command = next(commands)
        with start_sayso(*command) as process:
            send_line(process, "Turn left", '"turn left" has 0')
            for _ in range(3):
                record_episode(process, leader, 1)
                send_line(process, "", "Kept")
            record_episode(process, leader, -1)
            send_line(process, "r", '"turn left" has 3')
            send_line(process, "", "Recording.")
            (guard_process,) = psutil.Process(process.pid).children()
            process.kill()
        wait_until(lambda: has_exited(guard_process))
        with start_sayso(*command) as process:
            read_until(process.stdout, '"turn left" has 3')
            send_line(process, "resume", "Resumed")
            send_line(process, "turn right", '"turn right" has 0')
            for _ in range(3):
                record_episode(process, leader, -1)
                send_line(process, "keep", "Kept")
            assert "holds 6 episodes" in process.communicate("q\n", timeout=20)[0]
        assert not any(leader.get_torque_states())
        assert json.loads(invoke_cli(*next(commands), "--json").stdout)["sentences"] == {
            "turn left": 3,
            "turn right": 3,
        }
        invoke_cli(*next(commands), "--effort", 0.3)
        invoke_cli(*next(commands))
        assert "Rollouts finished: 1 of 1" in invoke_cli(*next(commands)).stdout
        write_count = sum(map(len, follower.writes))
        assert "timed on the real servos" in run_sayso(*next(commands), "--seconds", 2).stdout
        assert sum(map(len, follower.writes)) == write_count
        assert invoke_cli(*next(commands)).stdout == "turn right\n"
        since_s = follower.emulated_robot.now_s
        center_counts = follower.emulated_robot.servos[0]["position"]
        run_sayso(*next(commands), input="")
        offsets_deg = (np.array(follower.get_writes(0, "goal", since_s))[:, 1] - center_counts) / COUNTS_PER_DEGREE
        assert (offsets_deg.min(), offsets_deg.max(), offsets_deg[-1]) == pytest.approx((-28, 0, 0), abs=5)
        invoke_cli(*next(commands))
        assert (tmp_path / "run.html").exists()
        run_sayso(*next(commands), input="\n")
        assert not any(follower.get_torque_states())
        assert not list(commands)


def test_kinesthetic_recording_writes_no_registers(tmp_path):
    (tmp_path / "arm.toml").write_bytes(dump_robot(ROBOT))
    with start_emulator(ROBOT) as emulator:
        robot_options = ("--robot", tmp_path / "arm.toml", "--port", emulator.port_paths[0])
        command = ("record", *robot_options, "--out", tmp_path / "dataset")
        with start_sayso(*command) as process:
            send_line(process, "turn", '"turn" has 0')
            assert "Another" in run_sayso(*command, expected_status=2, input="").stderr
            record_episode(process, emulator, 1)
            process.communicate("\n", timeout=20)
        assert not any(emulator.writes)
        low, high = json.loads(invoke_cli("inspect", tmp_path / "dataset", "--json").stdout)["ranges"]["shoulder_pan"]
        assert high - low == pytest.approx(30, abs=1)
        assert "other cameras" in run_sayso(*command, "--camera", "0", expected_status=2, input="").stderr
        emulator.inject("torque-on")
        assert "sayso release" in run_sayso(*command, expected_status=2, input="").stderr


@pytest.mark.parametrize(
    ("fault", "expected_message"), [("jump:5=-1900", "wrist_roll (id 5) jumped"), ("no-power", "not answer")]
)
def test_leader_fault_stops_follower(tmp_path, fault, expected_message):
    (robot_path := tmp_path / "arm.toml").write_bytes(dump_robot(ROBOT))
    with start_emulator(ROBOT) as follower, start_emulator(ROBOT) as leader:
        port_options = ("--port", follower.port_paths[0], "--leader-port", leader.port_paths[0])
        with start_sayso(
            "record", "--robot", robot_path, "--leader", robot_path, *port_options, "--out", tmp_path
        ) as process:
            send_line(process, "turn\n", "Recording.")
            leader.inject(fault)
            assert process.wait(20) == 3
            assert expected_message in process.stderr.read()
        assert np.ptp([goal for _, goal in follower.get_writes(4, "goal")]) < 5
    assert not list(tmp_path.glob("*.mcap"))
