"""Audio files in any container and codec."""

import io

import av
import numpy as np


def encoded(samples, container, codec, rate):
    """Return a stereo file with these samples in both channels."""
    with av.open(content := io.BytesIO(), "w", container) as file:
        stream = file.add_stream(codec, rate, layout="stereo")
        frame = av.AudioFrame.from_ndarray(np.stack([samples] * 2).astype("float32"), "fltp", "stereo")
        frame.rate = rate
        frame.pts = 0
        file.mux([*stream.encode(frame), *stream.encode(None)])
    return content.getvalue()
