"""Damages a checkpoint at random for some seconds. The reader must take the one before, or find the same members."""

import random
import resource
import shutil
import sys
import tempfile
import time
import warnings
import zipfile
from pathlib import Path

from envring.sb3._checkpoints.folder import Folder

FIXTURES = sorted((Path(__file__).parents[1] / "fixtures").glob("checkpoint-*.zip"))
EDGES = (b"\0\0\0\0", b"\xff\xff\xff\xff", b"\xff\xff\xff\x7f", b"\x08\0", b"PK\1\2", b"PK\5\6", b"PK\6\7")


def members_of(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def damaged(whole, other, chance):
    data = bytearray(whole)
    for _ in range(chance.choice((1, 1, 2, 8))):
        # Half of the damage is to the directory at the end, which no checksum covers.
        start = chance.randint(chance.choice((0, max(0, len(data) - 700))), len(data))
        size = chance.choice((1, 1, 2, 4, 46, 512, 4096, len(data)))
        piece = chance.choice((b"", bytes(size), chance.randbytes(size), other[start:][:size], chance.choice(EDGES)))
        data[start : start + chance.choice((0, size, len(piece), len(piece)))] = piece
    return data


def fuzz(folder, seconds, chance):
    older, newer, count = folder.path_of(1), folder.path_of(2), 0
    shutil.copy(FIXTURES[0], older)
    files = [(path.read_bytes(), members_of(path)) for path in FIXTURES]
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        whole, members = chance.choice(files)
        newer.write_bytes(damaged(whole, chance.choice(files)[0], chance))
        found, _ = folder.newest()
        count += 1
        # The damage may have been to replace the whole file with another.
        assert found == older or members_of(found) in (members, *(each for _, each in files)), f"input {count}"
    return count


if __name__ == "__main__":
    seed = int(sys.argv[2]) if sys.argv[2:] else random.randrange(2**32)
    print(f"seed {seed}", flush=True)
    resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
    warnings.filterwarnings("ignore", ".*is damaged")
    with tempfile.TemporaryDirectory() as path:
        count = fuzz(Folder(Path(path), 2), float(sys.argv[1]), random.Random(seed))
    print(f"{count} inputs, peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10} MiB")
