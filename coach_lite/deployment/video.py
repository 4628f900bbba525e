"""Writes frames to an H.264 video as they come, so that a long episode is never held in memory."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError, import_extra
from ..storage.outputs import replacing


class Video(ExitStack):
    """An MP4 file, which appears once the block is left."""

    def __init__(self, path: Path, fps: int) -> None:
        super().__init__()
        if path.suffix.lower() != ".mp4":
            raise InputError(f"a video is written as MP4, but {path} has another ending. End its name in .mp4.")
        self.av = import_extra("av", "video")
        self.container = self.enter_context(self.av.open(self.enter_context(replacing(path)), "w", format="mp4"))
        self.stream = self.container.add_stream("libx264", rate=fps)
        self.frames = 0
        self.callback(lambda: self.frames and self.container.mux(self.stream.encode()))

    def add(self, frame: Any) -> None:
        """Append one RGB frame."""
        if not (isinstance(frame, np.ndarray) and frame.dtype == np.uint8 and frame.shape[2:] == (3,)):
            raise InputError("a video needs frames, but the environment renders no uint8 RGB array as 'rgb_array'.")
        if not self.frames:
            codec = self.stream.cctx
            codec.height, codec.width = (size + size % 2 for size in frame.shape[:2])  # as H.264 needs
        self.container.mux(self.stream.encode(self.av.VideoFrame.from_ndarray(np.ascontiguousarray(frame), "rgb24")))
        self.frames += 1
