"""Sound from the bytes of an upload, by FFmpeg's libraries. They may open nothing else."""

import io
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, groupby

import av

from luminal.bundle import SAMPLE_RATE
from luminal_executors.generation.speech import SAMPLE
from luminal_infra.errors import BadRequestError, TooLargeError

# None of these refers to other files, as a playlist does. mov can, but only if it is asked to.
_CONTAINERS = ("wav", "flac", "mp3", "aac", "mov", "ogg", "matroska")
_PCM = ("u8", "s16le", "s16be", "s24le", "s24be", "s32le", "f32le", "f64le", "alaw", "mulaw")
_CODECS = (
    *("aac", "alac", "flac", "mp2", "mp3", "mp3float", "opus", "libopus", "vorbis"),
    *(f"pcm_{name}" for name in _PCM),
)
_OPTIONS = {
    "format_whitelist": ",".join(_CONTAINERS),
    "codec_whitelist": ",".join(_CODECS),
    "protocol_whitelist": "none",
}
_RATES, _MOST_CHANNELS = range(1000, 384_001), 8
# Decoding is not billed, and costs by the packet and by the sample rather than by the second.
_FREE_PACKETS, _PACKETS_A_SECOND = 20_000, 400
_SAMPLES_A_SECOND = 8 * 48_000


class Recording:
    """As mono at `SAMPLE_RATE`. A small file can hold hours, so only a window is kept decoded."""

    def __init__(self, content: bytes, most_seconds: float) -> None:
        """Decodes it all once, since a header's word on the length cannot be trusted."""
        self.seconds, samples, most_samples = 0.0, 0, most_seconds * _SAMPLES_A_SECOND
        for frame in _frames(content):
            self.seconds += frame.samples / frame.sample_rate
            if round(self.seconds, 3) > most_seconds:
                raise TooLargeError(
                    f"The recording is longer than the limit of {most_seconds:g} s; split it."
                )
            if (samples := samples + frame.samples * frame.layout.nb_channels) > most_samples:
                raise TooLargeError(
                    f"The recording's channels have over the limit of {most_samples:,.0f} samples; "
                    "convert it to mono at 16 kHz."
                )
        if not self.seconds:
            raise _undecodable("it holds no sound")
        self._rest, self._held, self._start = _resampled(content), bytearray(), 0

    @property
    def samples(self) -> int:
        return round(self.seconds * SAMPLE_RATE)

    def read(self, start: int, count: int) -> bytes:
        """Up to `count` samples. No read may start before the last one did."""
        skipped, nbytes = (start - self._start) * SAMPLE.itemsize, count * SAMPLE.itemsize
        while len(self._held) < skipped + nbytes and (more := next(self._rest, None)) is not None:
            self._held += more
        del self._held[:skipped]
        self._start = start
        return bytes(self._held[:nbytes])


def _resampled(content: bytes) -> Iterator[bytes]:
    def kind(frame: av.AudioFrame) -> object:
        return frame.sample_rate, frame.layout.name, frame.format.name

    try:
        for _, frames in groupby(_frames(content), kind):  # Files that were joined may differ.
            resampler = av.AudioResampler("s16", "mono", SAMPLE_RATE)
            for frame in chain(frames, [None]):
                yield from (part.to_ndarray().tobytes() for part in resampler.resample(frame))
    except av.FFmpegError as error:
        raise _undecodable(f"its channels cannot be mixed ({error.strerror})") from None


def _frames(content: bytes) -> Iterator[av.AudioFrame]:
    try:
        with av.open(io.BytesIO(content), "r", options=_OPTIONS, metadata_errors="ignore") as file:
            if not file.streams.audio:
                raise _undecodable("it has no audio track")
            track = file.streams.audio[0]
            codec = track.codec_context.name if track.codec_context else "unknown"
            if codec not in _CODECS:
                raise _undecodable(f"its codec is {codec}")
            seconds = 0.0
            for number, packet in enumerate(file.demux(track)):
                if number > _FREE_PACKETS + _PACKETS_A_SECOND * seconds:
                    raise _undecodable(f"it has over {_PACKETS_A_SECOND} packets a second")
                with suppress(av.InvalidDataError):  # As a player does, skip what is damaged.
                    for frame in map(_checked, track.decode(packet)):
                        seconds += frame.samples / frame.sample_rate
                        yield frame
    except (av.FFmpegError, ValueError, OSError):
        raise _undecodable("it is damaged, or of another kind") from None


def _checked(frame: av.AudioFrame) -> av.AudioFrame:
    if frame.sample_rate not in _RATES or frame.layout.nb_channels > _MOST_CHANNELS:
        raise BadRequestError(
            f"The recording has {frame.layout.nb_channels} channels at {frame.sample_rate:,} Hz. "
            f"Send up to {_MOST_CHANNELS}, at {_RATES[0]:,} to {_RATES[-1]:,} Hz."
        )
    return frame


def _undecodable(why: str) -> BadRequestError:
    return BadRequestError(
        f"The file cannot be decoded: {why}. Send flac, m4a, mp3, mp4, ogg, wav or webm.",
        code="invalid_audio",
    )
