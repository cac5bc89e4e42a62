"""Answers each batch of observations with ACT's action chunks. evaluate_policy.py runs it in LeRobot's environment."""

import argparse
import contextlib
from multiprocessing.connection import Connection

import torch
from lerobot.configs.policies import PreTrainedConfig
from lerobot.policies.act.modeling_act import ACTPolicy
from lerobot.policies.factory import make_pre_post_processors
from schema import ACTION_KEY, IMAGE_KEYS, receive_arrays, send_arrays


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint_directory")
    parser.add_argument("device")
    parser.add_argument("file_descriptor", type=int, help="Of a connected socket.")
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.backends.cuda.matmul.allow_tf32 = True
    config = PreTrainedConfig.from_pretrained(options.checkpoint_directory)
    config.device = options.device
    policy = ACTPolicy.from_pretrained(options.checkpoint_directory, config=config)
    preprocess, postprocess = make_pre_post_processors(
        config, options.checkpoint_directory, preprocessor_overrides={"device_processor": {"device": options.device}}
    )
    with Connection(options.file_descriptor) as connection, contextlib.suppress(EOFError):
        while True:
            batch = {key: torch.from_numpy(rows).to(options.device) for key, rows in receive_arrays(connection).items()}
            for key in IMAGE_KEYS.values():
                batch[key] = batch[key].permute(0, 3, 1, 2) / 255
            chunks = postprocess(policy.predict_action_chunk(preprocess(batch)))
            send_arrays(connection, {ACTION_KEY: chunks.numpy()})


if __name__ == "__main__":
    main()
