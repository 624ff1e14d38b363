"""torchcodec decodes a sound through FFmpeg, on the CPU."""

import struct
import wave

import torch
from torchcodec.decoders import AudioDecoder

samples = range(-16000, 16000, 20)
with wave.open("ramp.wav", "wb") as file:
    file.setparams((1, 2, 16000, len(samples), "NONE", ""))
    file.writeframes(struct.pack(f"<{len(samples)}h", *samples))
got = AudioDecoder("ramp.wav").get_all_samples().data[0]
torch.testing.assert_close(got, torch.tensor(samples) / 32768, atol=0.001, rtol=0)
