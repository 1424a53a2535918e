"""The ffmpeg command that encodes a clip. The recorder process runs it: see server/recorder/encoder.h."""

import dataclasses
import functools
import math
import os
import subprocess
import sys
import tempfile
from fractions import Fraction

from envring._shared.errors import Error

# The two for H.264 first, then one that browsers also play, and last the one that FFmpeg always has.
_ENCODERS = ("libx264", "libopenh264", "libvpx-vp9", "mpeg4")
_TUNING = {
    "libx264": "-preset superfast -tune zerolatency -crf 21",
    "libvpx-vp9": "-deadline realtime -cpu-used 8 -lag-in-frames 0",
}
# One thread and no look-ahead: the cores are the trainer's, and no frame is held back.
_GENERAL = "-nostdin -loglevel error -filter_threads 1"
_INPUT = "-threads 1 -probesize 32 -analyzeduration 0 -fpsprobesize 0 -f ivf -c:v rawvideo -i pipe:3"
# Untagged, a browser would take a large frame's colours for BT.709.
_PICTURE = "-threads 1 -bf 0 -g 120 -pix_fmt yuv420p -colorspace smpte170m -color_range tv -fps_mode passthrough"
# A file survives a kill only with short fragments, each flushed at once.
_OUTPUT = "-f mp4 -movflags empty_moov+default_base_moof+frag_keyframe -frag_duration 500000 -flush_packets 1"
_LARGEST_TERM = 65535  # of a frame rate, in MPEG-4


def frame_rate(frames_per_second: float) -> Fraction:
    rate = Fraction(min(max(frames_per_second, 1 / _LARGEST_TERM), _LARGEST_TERM))
    return rate.limit_denominator(_LARGEST_TERM // math.ceil(rate))


@dataclasses.dataclass(frozen=True)
class Encoder:
    program: str
    name: str

    def command(self, pixels: int, rate: Fraction) -> list[str]:
        timing = f"-enc_time_base {rate.denominator}:{rate.numerator}"
        return [
            self.program,
            *f"{_GENERAL} {_INPUT} {timing}".split(),
            *self._coding(pixels * rate),
            *_OUTPUT.split(),
            "pipe:4",
        ]

    def retime(self, path: str, slowing: Fraction) -> None:
        """Makes a finished clip last `slowing` times as long, without encoding it again."""
        with tempfile.TemporaryDirectory(dir=os.path.dirname(path)) as folder:
            copy = os.path.join(folder, "clip")
            timing = f"setts=ts=TS*{slowing}:duration=DURATION*{slowing}"
            arguments = [*_GENERAL.split(), "-i", f"file:{path}", "-c", "copy", "-bsf:v", timing, *_OUTPUT.split()]
            done = subprocess.run([self.program, *arguments, f"file:{copy}"], capture_output=True)
            if done.returncode:
                raise Error(f"its frame rate could not be changed: {done.stderr.decode(errors='replace').strip()}")
            os.replace(copy, path)

    def opens(self) -> bool:
        """FFmpeg also lists encoders whose library or device is missing, so this encodes a frame."""
        source = f"{_GENERAL} -f rawvideo -pix_fmt rgb24 -s 256x256 -i pipe:0".split()
        arguments = [*source, *self._coding(256 * 256 * 25), *_OUTPUT.split(), "pipe:1"]
        return bool(_output_of(self.program, *arguments, feed=bytes(3 * 256 * 256)))

    def _coding(self, pixels_per_second: Fraction | int) -> list[str]:
        bit_rate = [] if self.name == "libx264" else ["-b:v", str(min(pixels_per_second // 4 + 1, 10**9))]
        return ["-c:v", self.name, *bit_rate, *_PICTURE.split(), *_TUNING.get(self.name, "").split()]


def _output_of(program: str, *arguments: str, feed: bytes = b"") -> list[str]:
    try:
        output = subprocess.run([program, *arguments], input=feed, capture_output=True).stdout
    except OSError as error:
        raise Error(f"cannot run {program} to record video: {error.strerror}. Check IMAGEIO_FFMPEG_EXE") from None
    return output.decode(errors="replace").split()


def choose() -> Encoder:
    """The one that ENVRING_VIDEO_ENCODER names, or else the best that opens."""
    try:
        import imageio_ffmpeg

        program = imageio_ffmpeg.get_ffmpeg_exe()
    except ImportError:
        raise Error("recording video needs envring's `video` extra: pip install imageio-ffmpeg") from None
    except RuntimeError as error:
        raise Error(str(error)) from None
    return _choose(program, os.environ.get("ENVRING_VIDEO_ENCODER"))


@functools.cache
def _choose(program: str, wanted: str | None) -> Encoder:
    if wanted:
        if (encoder := Encoder(program, wanted)).opens():
            return encoder
        if wanted not in _output_of(program, "-encoders"):
            raise Error(f"Check ENVRING_VIDEO_ENCODER: {program} has no encoder called {wanted}")
        print(f"envring: ENVRING_VIDEO_ENCODER is {wanted}, which does not open. Trying the others.", file=sys.stderr)
    for name in _ENCODERS:
        if (encoder := Encoder(program, name)).opens():
            return encoder
    raise Error(f"{program} has no video encoder that opens. Name FFmpeg 5.1 or later in IMAGEIO_FFMPEG_EXE")
