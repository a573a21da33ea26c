"""Models and scenes that log what happens to them, in whichever process."""

import os
import signal
import time
from collections.abc import Mapping
from pathlib import Path


def log(path, text):
    with Path(path).open("a") as file:
        file.write(f"{text}\n")


def logged(path):
    return Path(path).read_text().split() if Path(path).exists() else []


class Watched:
    """A model that logs its calls and journeys, and can kill its process at the n-th call of all."""

    def __init__(self, model, folder, pause=0):
        self.model, self.camera, self.folder, self.pause = model, model.camera, Path(folder), pause

    def __setstate__(self, state):
        vars(self).update(state)
        log(self.folder / "arrivals", os.getpid())

    def __call__(self, image):
        log(self.folder / "calls", os.getpid())
        for fuse in self.folder.glob("kill-at-*"):
            if len(logged(self.folder / "calls")) >= int(fuse.name.removeprefix("kill-at-")):
                try:
                    fuse.rename(self.folder / f"killed-{os.getpid()}")
                except FileNotFoundError:
                    break
                os.kill(os.getpid(), signal.SIGKILL)
        time.sleep(self.pause)
        return self.model(image)


class WatchedScenes(Mapping):
    def __init__(self, scenes, folder):
        self.scenes, self.folder = scenes, Path(folder)

    def __getitem__(self, name):
        log(self.folder / "reads", os.getpid())
        return self.scenes[name]

    def __iter__(self):
        return iter(self.scenes)

    def __len__(self):
        return len(self.scenes)
