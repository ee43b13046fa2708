"""All randomness, from (seed, stage position, epoch or step, purpose) and never from a method's name."""

import zlib
from dataclasses import dataclass

import numpy as np
import torch


@dataclass(frozen=True)
class Seeds:
    seed: int
    position: int

    def generator(self, purpose: str, epoch: int) -> np.random.Generator:
        return np.random.default_rng(self._sequence(purpose, epoch))

    def seed_torch(self, purpose: str, step: int = 0, device: torch.device | None = None) -> None:
        value = int(self._sequence(purpose, step).generate_state(1, np.uint64)[0])
        torch.default_generator.manual_seed(value)
        if device is not None and device.type == "cuda":
            torch.cuda.default_generators[device.index].manual_seed(value)

    def _sequence(self, purpose: str, index: int) -> np.random.SeedSequence:
        return np.random.SeedSequence([self.seed, self.position, index, zlib.crc32(purpose.encode())])
