#!/usr/bin/env python3
"""Times one training step of a two-layer GPT-2. Run it alone and under warpgrind, and compare the medians."""

from __future__ import annotations

import argparse
import statistics
import time

import torch
from transformers import GPT2Config, GPT2LMHeadModel

VOCABULARY = 4096
WARM_UP_STEPS = 5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", help="cpu or cuda")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--length", type=int, default=128, help="tokens in a sequence")
    parser.add_argument("--width", type=int, default=256, help="of an embedding")
    parser.add_argument("--side-stream", action="store_true", help="train on a stream of its own")
    arguments = parser.parse_args()

    torch.manual_seed(0)
    shape = {"n_layer": 2, "n_head": 4, "n_embd": arguments.width, "n_positions": arguments.length}
    config = GPT2Config(vocab_size=VOCABULARY, bos_token_id=0, eos_token_id=0, **shape)
    model = GPT2LMHeadModel(config).to(arguments.device)
    optimizer = torch.optim.AdamW(model.parameters())
    tokens = torch.randint(VOCABULARY, (arguments.batch, arguments.length)).to(arguments.device)
    if arguments.side_stream:
        torch.cuda.synchronize()
        torch.cuda.set_stream(torch.cuda.Stream())  # type: ignore[no-untyped-call]

    seconds = []
    for _ in range(WARM_UP_STEPS + arguments.steps):
        start = time.perf_counter()
        optimizer.zero_grad()
        loss = model(tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        last_loss = loss.item()
        seconds.append(time.perf_counter() - start)
    print(f"{statistics.median(seconds[WARM_UP_STEPS:]) * 1000:.2f} ms a step, loss {last_loss:.4f}")


if __name__ == "__main__":
    main()
