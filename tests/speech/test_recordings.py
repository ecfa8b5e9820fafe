"""From the bytes of an upload to 16 kHz mono."""

import io
import wave

import av
import numpy as np
import pytest

from luminal_gateway.speech.recordings import Recording
from luminal_infra.errors import BadRequestError, TooLargeError
from tests.speech.sounds import KINDS, encoded

TIMES = np.arange(32_000) / 16_000
LOW, HIGH = ((8000 * np.sin(2 * np.pi * hertz * TIMES)).astype(np.int16) for hertz in (440, 1200))


def decoded(content):
    recording = Recording(content, 60)
    return np.frombuffer(recording.read(0, recording.samples), np.int16)


def tones(samples):
    """The amplitude at each hertz, in the middle second."""
    return abs(np.fft.rfft(samples[8000:24_000])) / 8000


def wav(samples, rate, channels=1):
    with wave.open(file := io.BytesIO(), "wb") as writer:
        writer.setparams((channels, 2, rate, 0, "NONE", ""))
        writer.writeframes(samples.tobytes())
    return file.getvalue()


@pytest.mark.parametrize(("container", "codec", "rate"), KINDS)
def test_each_container_gives_both_channels_at_their_pitch(container, codec, rate):
    samples = decoded(encoded([LOW, HIGH], container, codec, rate, "stereo"))
    assert len(samples) == pytest.approx(len(LOW), abs=1200)  # Some codecs add silence.
    assert tones(samples)[[440, 1200]] == pytest.approx([4000, 4000], rel=0.1)


def test_what_needs_no_conversion_is_not_changed():
    np.testing.assert_array_equal(decoded(wav(LOW, 16_000)), LOW)


def test_a_film_gives_its_sound():
    with av.open(file := io.BytesIO(), "w", "mp4") as film:
        picture = film.add_stream("mpeg4", 1, width=32, height=32)
        sound = film.add_stream("aac", 16_000, layout="mono")
        frame = av.AudioFrame.from_ndarray(LOW[None], "s16", "mono")
        frame.sample_rate, frame.pts = 16_000, 0
        for track, content in ((picture, av.VideoFrame(32, 32)), (sound, frame)):
            film.mux([*track.encode(content), *track.encode(None)])
    assert tones(decoded(file.getvalue())).argmax() == 440


def test_files_that_were_joined_or_cut_off_give_what_they_hold():
    first, second = (encoded(x, "mp3", "libmp3lame", r) for x, r in ((LOW, 44_100), (HIGH, 22_050)))
    samples = decoded(first + second[:-100])
    assert (tones(samples).argmax(), tones(samples[-32_000:]).argmax()) == (440, 1200)


def test_windows_may_overlap_and_skip():
    ramp = np.arange(32_000, dtype=np.int16)
    recording = Recording(wav(ramp, 16_000), 60)
    for start in (0, 700, 20_000, 31_500):
        assert recording.read(start, 1000) == ramp[start : start + 1000].tobytes()


def test_a_small_file_of_long_silence_is_refused_by_its_length():
    silence = encoded(np.zeros(61 * 16_000, np.int16), "flac", "flac")
    assert len(silence) < 20_000 and Recording(silence, 61).samples == 61 * 16_000
    with pytest.raises(TooLargeError, match="limit of 60 s"):
        Recording(silence, 60)


def test_silence_in_many_channels_at_a_high_rate_is_refused_by_its_samples():
    silence = encoded(
        np.zeros((8, 96_000), np.int16), "flac", "flac", 96_000, "7.1", given_rate=96_000
    )
    assert Recording(silence, 2).seconds == pytest.approx(1)
    with pytest.raises(TooLargeError, match="limit of 576,000 samples"):
        Recording(silence, 1.5)


def test_a_flood_of_tiny_packets_is_refused():
    flood = encoded(
        np.zeros(16_000, np.int16), "flac", "flac", 384_000, options={"frame_size": "16"}
    )
    with pytest.raises(BadRequestError, match="over 400 packets a second"):
        Recording(flood, 60)


@pytest.mark.parametrize(
    ("content", "fault"),
    [
        (b"", "of another kind"),
        (b"Not a recording. " * 100, "of another kind"),
        (encoded(LOW, "aiff", "pcm_s16be"), "of another kind"),
        (encoded(LOW, "wav", "adpcm_ms"), "its codec is adpcm_ms"),
        (wav(LOW[:0], 16_000), "holds no sound"),
        (wav(LOW, 1), "at 1 Hz"),
        (wav(LOW, 16_000, 16), "16 channels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_decoded_is_refused_with_its_cause(content, fault):
    with pytest.raises(BadRequestError, match=fault):
        decoded(content)


def test_a_list_of_files_opens_none_of_them(tmp_path, monkeypatch):
    (tmp_path / "private.wav").write_bytes(wav(LOW, 16_000))
    monkeypatch.chdir(tmp_path)
    listing = b"ffconcat version 1.0\nfile private.wav\n"
    with av.open(io.BytesIO(listing)) as unguarded:
        assert next(unguarded.decode(audio=0)).samples
    playlist = b"#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\nprivate.wav\n#EXT-X-ENDLIST\n"
    for content in (listing, playlist):
        with pytest.raises(BadRequestError, match="of another kind"):
            decoded(content)
