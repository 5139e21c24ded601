"""Fourier transforms."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from onnxdbg._model.values import Array
from onnxdbg._runtimes.corrections.registry import corrects


@corrects("STFT")
def stft(
    signal: Array,
    frame_step: Array,
    window: Array | None = None,
    frame_length: Array | None = None,
    *,
    onesided: int,
) -> Array:
    """Exported models also have a real signal without its last axis of size 1. Upstream raises."""
    if signal.ndim == 2:
        signal = signal[..., None]
    if signal.ndim != 3 or signal.shape[2] not in (1, 2):
        raise ValueError(f"the signal must be [batch, length, 1 or 2], not {list(signal.shape)}")
    samples: Array = signal[..., 0].astype(np.float64)
    if signal.shape[2] == 2:
        samples = samples + 1j * signal[..., 1]

    length = samples.shape[1] if window is None else len(window)
    if frame_length is not None:
        length = int(frame_length.item())
    if window is not None and len(window) != length:
        raise ValueError(f"the window has {len(window)} elements, but frame_length is {length}")
    if length > samples.shape[1]:
        raise ValueError(f"a frame of {length} does not fit a signal of {samples.shape[1]}")
    if (step := int(frame_step.item())) < 1:
        raise ValueError(f"frame_step must be positive, not {step}")

    frames = sliding_window_view(samples, length, axis=1)[:, ::step]
    spectrum = np.fft.fft(frames if window is None else frames * window)
    if onesided:
        spectrum = spectrum[..., : length // 2 + 1]
    return np.stack([spectrum.real, spectrum.imag], axis=-1).astype(signal.dtype)
