"""FFmpeg decodes a sound, also for any torchcodec: decode_sound.py [FOLDER OF THE TOOL]

Without a folder, this tries the machine's own, whose libraries are enough if torchcodec finds them.
"""

import importlib.util
import re
import shutil
import struct
import subprocess
import sys
import traceback
import wave

SAMPLES = struct.pack("<1600h", *range(-16000, 16000, 20))
with wave.open("ramp.wav", "wb") as file:
    file.setparams((1, 2, 16000, 1600, "NONE", ""))
    file.writeframes(SAMPLES)

if importlib.util.find_spec("torchcodec"):
    try:
        from torchcodec.decoders import AudioDecoder

        AudioDecoder("ramp.wav").get_all_samples()
    except Exception:
        trace = traceback.format_exc()
        print(trace)
        # torchcodec lists an error for each FFmpeg. Any that is not about FFmpeg is its own fault.
        missing = set(re.findall(r"([\w.+-]+): cannot open shared object", trace))
        is_about_ffmpeg = all(re.match("lib(av|sw)", name) for name in missing)
        if is_about_ffmpeg and "FFmpeg" in trace and "undefined symbol" not in trace:
            sys.exit("torchcodec finds no FFmpeg libraries that it can use")
    else:
        if not any(sys.argv[1:]):
            sys.exit(0)

ffmpeg = shutil.which("ffmpeg")
if ffmpeg is None:
    sys.exit("there is no ffmpeg")
quietly = [ffmpeg, "-nostdin", "-loglevel", "error"]
subprocess.call([*quietly, "-i", "ramp.wav", "ramp.flac"])
decoded = subprocess.run([*quietly, "-i", "ramp.flac", "-f", "s16le", "-"], stdout=subprocess.PIPE)
if decoded.stdout != SAMPLES:
    sys.exit("ffmpeg does not give back the sound that it encoded")
