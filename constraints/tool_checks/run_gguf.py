"""llama.cpp quantises a tiny random model, and runs it: run_gguf.py [START OF A DEVICE'S NAME ...]

With a name, such as CUDA, the model must run on such a device. Otherwise it runs on the CPU.
"""

import array
import json
import random
import re
import shutil
import struct
import subprocess
import sys

WIDTH, VOCABULARY = 256, 259
UINT32, INT32, FLOAT32, STRING, ARRAY = 4, 5, 6, 8, 9


def encoded(kind, value):
    """Returns a value as the GGUF format stores it."""
    if kind == STRING:
        return struct.pack("<Q", len(value.encode())) + value.encode()
    if kind == ARRAY:
        inner, items = value
        return struct.pack("<IQ", inner, len(items)) + b"".join(encoded(inner, i) for i in items)
    return struct.pack({UINT32: "<I", INT32: "<i", FLOAT32: "<f"}[kind], value)


def write_model(path):
    """Writes a llama of one layer, whose tokens are the 256 bytes and three special ones."""
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    settings = {
        "general.architecture": (STRING, "llama"),
        "llama.context_length": (UINT32, 128),
        "llama.embedding_length": (UINT32, WIDTH),
        "llama.feed_forward_length": (UINT32, WIDTH),
        "llama.block_count": (UINT32, 1),
        "llama.attention.head_count": (UINT32, 4),
        "llama.attention.layer_norm_rms_epsilon": (FLOAT32, 1e-5),
        "tokenizer.ggml.model": (STRING, "llama"),
        "tokenizer.ggml.tokens": (ARRAY, (STRING, tokens)),
        "tokenizer.ggml.scores": (ARRAY, (FLOAT32, [0.0] * VOCABULARY)),
        "tokenizer.ggml.token_type": (ARRAY, (INT32, [2, 3, 3] + [6] * 256)),
    }
    squares = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down")
    shapes = {
        **dict.fromkeys(("token_embd", "output"), (WIDTH, VOCABULARY)),
        **dict.fromkeys(("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"), (WIDTH, 1)),
        **{f"blk.0.{name}": (WIDTH, WIDTH) for name in squares},
    }
    head = b"GGUF" + struct.pack("<IQQ", 3, len(shapes), len(settings))
    for key, (kind, value) in settings.items():
        head += encoded(STRING, key) + struct.pack("<I", kind) + encoded(kind, value)
    weights = array.array("f")
    for name, (columns, rows) in shapes.items():
        head += encoded(STRING, f"{name}.weight")
        head += struct.pack("<IQQIQ", 2, columns, rows, 0, 4 * len(weights))
        weights.extend(random.uniform(-0.05, 0.05) for _ in range(columns * rows))
    with open(path, "wb") as file:
        file.write(head + bytes(-len(head) % 32) + weights.tobytes())


def run(name, *arguments):
    """Returns what one of llama.cpp's programs prints, and ends this script if it fails."""
    command = [shutil.which(name) or sys.exit(f"there is no {name}"), *arguments]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode:
        print(done.stdout, done.stderr)
        sys.exit(f"{name} fails: " + done.stderr.strip().rpartition("\n")[2])
    return done.stdout


placement = ["-ngl", "0"]
if kinds := tuple(sys.argv[1:]):
    devices = re.findall(r"(?m)^\s+(\w+): (.*)", run("llama-bench", "--list-devices"))
    # llvmpipe is a Vulkan device that computes on the CPU.
    gpus = [name for name, title in devices if name.startswith(kinds) and "llvmpipe" not in title]
    if not gpus:
        sys.exit(f"llama.cpp finds no {kinds[0]} device")
    placement = ["-ngl", "99", "-dev", gpus[0]]
write_model("tiny.gguf")
run("llama-quantize", "tiny.gguf", "small.gguf", "Q4_K_M")
brief = ["-p", "8", "-n", "4", "-r", "1", "-t", "1", "-o", "json"]
results = json.loads(run("llama-bench", "-m", "small.gguf", *brief, *placement))
if not results or not all(result["avg_ts"] > 0 for result in results):
    sys.exit("llama.cpp computes no token")
print("It ran on", placement[-1] if kinds else "the CPU")
