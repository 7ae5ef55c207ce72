"""Files of more than 8 bits: one scale for all images."""

import imagecodecs
import numpy as np
import pytest
from pictures import encoded, images_of, jpeg, opencv_encoded, photo, tiff_encoded

from runflat import ChainError, DataLoader, TooManyFailures
from runflat import transforms as T
from runflat.transforms.ops.decode import DecodeAny

PHOTO = photo(32, 40)
PHOTO[0, :2] = [[255], [0]]


def pam(values, white):
    header = f"P7\nWIDTH 40\nHEIGHT 32\nDEPTH 3\nMAXVAL {white}\nTUPLTYPE RGB\nENDHDR\n"
    return header.encode() + values.astype(">u2").tobytes()


def packed_tiff(values, bits):
    """As few writers can, with no padding between the values."""
    body = np.packbits(np.unpackbits(values.astype(">u2").view(np.uint8)).reshape(-1, 16)[:, -bits:]).tobytes()
    tags = {256: 40, 257: 32, 258: bits, 262: 2, 273: 8, 277: 3, 279: len(body)}
    entries = np.array([(tag | 4 << 16, 1, value) for tag, value in tags.items()], "<u4").tobytes()
    return b"II*\0" + (8 + len(body)).to_bytes(4, "little") + body + bytes([len(tags), 0]) + entries + bytes(4)


WRITERS = {
    "jpeg 2000": lambda values, bits: imagecodecs.jpeg2k_encode(values, bitspersample=bits, reversible=True),
    "jpeg xl": lambda values, bits: imagecodecs.jpegxl_encode(values, bitspersample=bits, lossless=True, effort=1),
    "avif": lambda values, bits: imagecodecs.avif_encode(values, bitspersample=bits, level=100, speed=10),
    "tiff": packed_tiff,
    "ppm": lambda values, bits: b"P6\n# a comment\n40 32\n%d\n" % (2**bits - 1) + values.astype(">u2").tobytes(),
    "text ppm": lambda values, bits: f"P3 40 32 {2**bits - 1}\n{' '.join(map(str, values.ravel()))}".encode(),
    "pam": lambda values, bits: pam(values, 2**bits - 1),
}


@pytest.mark.parametrize(
    ("kind", "bits"), [(kind, bits) for kind in WRITERS for bits in (10, 12, 16) if (kind, bits) != ("avif", 16)]
)
def test_values_are_scaled_by_the_declared_depth(kind, bits):
    white = 2**bits - 1
    values = (PHOTO * (white / 255)).round().astype(np.uint16)
    data = WRITERS[kind](values, bits)
    if kind == "tiff" and bits < 16 and tuple(map(int, imagecodecs.__version__.split(".")[:2])) < (2026, 3):
        with pytest.raises(T.DecodeError, match="rare compression or depth"):
            T.Decode()(data)
        return
    assert np.array_equal(T.Decode()(data), PHOTO)
    stretched = (values * (65535 / white)).round().astype(np.uint16)
    np.testing.assert_array_equal(T.Decode(keep_depth=True)(data), stretched, strict=True)
    assert np.array_equal(T.Decode(value_range=(0, white))(data), PHOTO)


def test_deep_cmyk_keeps_a_deep_dtype():
    inks = np.dstack([~PHOTO, 0 * PHOTO[..., 0]]) * np.uint16(257)
    image = T.Decode(keep_depth=True)(tiff_encoded(inks, photometric="separated"))
    np.testing.assert_array_equal(image, PHOTO * np.uint16(257), strict=True)


def test_a_deep_tiff_in_which_zero_is_white():
    data = tiff_encoded(~PHOTO[..., 0] * np.uint16(257), photometric="miniswhite")
    assert np.array_equal(T.Decode("L")(data), PHOTO[..., :1])


def loader_of(files, decode=None, **options):
    data = [{"image": file} for file in files]
    return DataLoader(data, transform=decode or T.Decode(), **{"num_workers": 0, **options})


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32", "uint32", "float16", "float32", "float64"])
def test_signed_and_float_images_share_one_scale_or_stop_the_run(dtype):
    for values in ([10, 35, 61], [0 if dtype == "uint32" else -5, 61, 127]):
        data = tiff_encoded(np.array([values], dtype))
        levels = (np.clip(values, 10, 61) - 10) * 5
        assert T.Decode("L", value_range=(10, 61))(data).ravel().tolist() == levels.tolist()
        kept = T.Decode("L", keep_depth=True)(data)
        assert (kept.dtype, kept.ravel().tolist()) == (np.float32, values)
        window = T.Decode("L", keep_depth=True, value_range=(10, 61))(data)
        np.testing.assert_allclose(window.ravel(), levels / 255, rtol=1e-6)
        assert window.dtype == np.float32
        with loader_of([jpeg(PHOTO), data]) as loader:
            list(loader)
        assert [(failure.index, failure.kind) for failure in loader.quarantine] == [(1, "decode")]


@pytest.mark.parametrize("suffix", [".pfm", ".hdr"])
def test_floats_run_from_0_to_1(suffix):
    assert np.abs(T.Decode()(opencv_encoded(PHOTO / np.float32(256), suffix)) - PHOTO.astype(int)).max() <= 2
    with pytest.raises(T.DecodeError, match="value_range="):
        T.Decode()(opencv_encoded(PHOTO / np.float32(200), suffix))


def test_values_that_are_not_finite_are_black_or_white():
    data = encoded(np.float32([[np.nan, -np.inf, np.inf, 0.2]]), "TIFF")
    assert T.Decode("L")(data).ravel().tolist() == [0, 0, 255, 51]


def test_value_range_leaves_8_bit_files_as_they_are():
    assert np.array_equal(T.Decode(value_range=(0, 4095))(encoded(PHOTO)), PHOTO)


@pytest.mark.parametrize("value_range", [4095, (1, 1), (2, 1), (0, np.inf), (0, 1, 2), ("a", "b")])
def test_a_value_range_that_is_no_range_is_refused(value_range):
    with pytest.raises(ValueError, match="value_range must be"):
        T.Decode(value_range=value_range)


def ramp(peak):
    return encoded(np.linspace(0, peak, 16).reshape(4, 4).astype(np.uint16))


DARK, BRIGHT, BLACK, SHALLOW = ramp(4095), ramp(60000), ramp(0), encoded(PHOTO[:4, :4])


@pytest.mark.parametrize("decode", [T.Decode(), T.Decode("all"), DecodeAny()], ids=repr)
@pytest.mark.parametrize("peak", [255, 1023, 4095, 16383])
def test_few_bits_in_16_bit_files_stop_the_loader_in_its_first_samples(decode, peak):
    with pytest.raises(ChainError, match=r"value_range=\(0, 4095\)"):
        next(iter(loader_of([ramp(peak)], decode)))
    with pytest.raises(ChainError, match=r"so far \(32\)"):
        list(loader_of([ramp(peak)] * 100, decode, batch_size=8))


@pytest.mark.parametrize("files", [[DARK, SHALLOW, DARK, BLACK], [encoded(np.float32([[0, 0.01]]), "TIFF")]])
def test_dark_files_are_found_among_others_and_as_floats(files):
    with pytest.raises(ChainError, match="nearly black"):
        list(loader_of(files))


@pytest.mark.parametrize("files", [[DARK] * 31 + [BRIGHT] + [DARK] * 40, [SHALLOW, DARK], [BLACK] * 2])
def test_dark_images_of_a_true_16_bit_dataset_are_delivered(files, tmp_path):
    with loader_of(files, cache=tmp_path) as loader:
        assert len(images_of(loader) + images_of(loader)) == 2 * len(files)
    with loader_of(files, cache=tmp_path) as loader:
        assert len(images_of(loader)) == loader.stats().cache_hits == len(files)


def test_pixels_with_no_data_do_not_hide_dark_files():
    values = np.uint16([[4095, 65535], [7, 0]])
    with pytest.raises(ChainError, match="nearly black"):
        list(loader_of([imagecodecs.png_encode(values)] * 2))
    values[1, 1] = 40_000
    assert len(images_of(loader_of([imagecodecs.png_encode(values)] * 2))) == 2


def test_dark_files_are_found_in_a_cache_too(tmp_path):
    for _ in range(2):
        with loader_of([DARK] * 2, cache=tmp_path) as loader, pytest.raises(ChainError, match="nearly black"):
            list(loader)


def test_a_resumed_epoch_is_not_judged_by_its_rest():
    first, second = (loader_of([BRIGHT, DARK, DARK]) for _ in range(2))
    next(batches := iter(first))
    second.load_state_dict(first.state_dict())
    assert len(list(second)) == len(list(batches)) == 2


@pytest.mark.parametrize(
    ("options", "peak"),
    [({"value_range": (0, 4095)}, 255), ({"value_range": (0, 65535)}, 16), ({"keep_depth": True}, 4095)],
)
def test_a_setting_says_what_dark_files_mean(options, peak):
    assert np.max(images_of(loader_of([DARK] * 2, T.Decode(**options)))) == peak


@pytest.mark.slow
@pytest.mark.parametrize("num_workers", [1, 3])
def test_the_verdict_on_dark_files_is_the_same_with_workers(num_workers):
    with loader_of([DARK] * 31 + [BRIGHT] + [DARK] * 100, num_workers=num_workers) as loader:
        assert len(list(loader)) == 132
    with loader_of([DARK] * 32 + [BRIGHT], num_workers=num_workers) as loader, pytest.raises(ChainError, match="32"):
        list(loader)


@pytest.mark.parametrize("count", [3, 5000])
def test_a_dataset_with_no_known_white_stops_in_its_first_samples(count):
    with loader_of([tiff_encoded(np.int16([[1]]))] * count) as loader:
        with pytest.raises(TooManyFailures, match=r"value_range=.*keep_depth="):
            list(loader)
        assert len(loader.quarantine) < 200


def test_stray_dark_files_do_not_end_a_run():
    with loader_of(([SHALLOW] * 24 + [DARK]) * 33, batch_size=25) as loader:
        assert len(list(loader)) == 33


def test_the_step_for_checking_takes_any_valid_image():
    bands = tiff_encoded(photo(4, 4, 7), photometric="minisblack", planarconfig="contig")
    files = [bands, jpeg(PHOTO[:4, :4]), *(tiff_encoded(np.full((4, 4), -9, kind)) for kind in "hf")]
    with loader_of([*files, bands[:-40]], DecodeAny(), batch_size=5, on_error="skip", max_failures=1) as loader:
        assert np.shape(images_of(loader)) == (4, 4, 4, 1)
        assert [failure.index for failure in loader.quarantine] == [4]
