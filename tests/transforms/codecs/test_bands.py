import imagecodecs
import numpy as np
import pytest
from pictures import encoded, jpeg, noise, opencv_encoded, photo, tiff_encoded
from PIL import Image

from runflat import DataLoader
from runflat import transforms as T


def tiff(bands, planar=False, **options):
    """As GDAL writes it: grey, with further samples of no stated meaning."""
    options = {"photometric": "minisblack", **options}
    values = bands.transpose(2, 0, 1) if planar else bands
    return tiff_encoded(values, planarconfig="separate" if planar else "contig", **options)


def pages(images, **options):
    return encoded(images[0], "TIFF", save_all=True, append_images=map(Image.fromarray, images[1:]), **options)


@pytest.mark.parametrize("count", [2, 4, 13, 300])
@pytest.mark.parametrize("planar", [False, True])
def test_every_band_is_given_or_the_count_is_named(count, planar):
    layouts = [
        {},
        {"compression": "lzw"},
        {"compression": "deflate", "tile": (16, 16)},
        {"bigtiff": True, "byteorder": ">"},
    ]
    for dtype, options in zip(["uint8", "uint16", "int16", "float32"], layouts, strict=True):
        bands = noise(9, 20, count).astype(dtype)
        data = tiff(bands, planar, **options)
        assert np.array_equal(T.Decode("all", keep_depth=True)(data), bands)
        assert np.array_equal(T.Decode("all", value_range=(0, 255))(data), bands)
        for mode in ("RGB", "L"):
            with pytest.raises(T.DecodeError, match=rf'has {count} bands.*mode="all"'):
                T.Decode(mode)(data)


def test_near_infrared_beside_rgb_is_not_alpha():
    bands = noise(32, 32, 4)
    for data in (
        tiff(bands, photometric="rgb", extrasamples=["unspecified"]),
        imagecodecs.jpeg2k_encode(bands, reversible=True, codecformat="j2k"),
    ):
        assert np.array_equal(T.Decode("all")(data), bands)
        with pytest.raises(T.DecodeError, match="has 4 bands"):
            T.Decode()(data)


def test_bands_that_are_compressed_as_jpeg_are_refused_and_not_garbled():
    data = tiff(noise(16, 16, 2)).replace(b"\3\1\3\0\1\0\0\0\1\0", b"\3\1\3\0\1\0\0\0\7\0")
    with pytest.raises(T.DecodeError, match="compressed as JPEG"):
        T.Decode("all")(data)


def test_three_bands_are_red_green_and_blue():
    assert np.array_equal(T.Decode()(tiff(noise(9, 20, 3))), noise(9, 20, 3))


@pytest.mark.parametrize("channels", [1, 3])
def test_ordinary_files_give_the_channels_that_they_have(channels):
    image = photo(16, 16, channels).squeeze()
    for data in (jpeg(image), encoded(image), encoded(image, "TIFF")):
        assert np.array_equal(T.Decode("all")(data), T.Decode("L" if channels == 1 else "RGB")(data))


def test_pages_are_bands_only_for_all_or_where_the_file_says_so():
    planes = list(noise(5, 9, 20))
    data = pages([*planes, noise(3, 5)])
    assert np.array_equal(T.Decode("all")(data), np.dstack(planes))
    assert np.array_equal(T.Decode("L")(data)[..., 0], planes[0])
    for description in ('{"shape": [5, 9, 20]}', "ImageJ=1.54\nimages=5\nchannels=5\n"):
        with pytest.raises(T.DecodeError, match="has 5 bands"):
            T.Decode()(pages(planes, description=description))


def test_an_array_that_was_saved_with_a_page_for_each_row():
    bands = noise(9, 20, 5)
    assert np.array_equal(T.Decode("all")(pages(list(bands), description='{"shape": [9, 20, 5]}')), bands)


def test_bands_count_towards_the_pixel_limit():
    with pytest.raises(T.DecodeError, match=r"in 40 bands.*max_pixels=1_000"):
        T.Decode("all", max_pixels=999)(tiff(noise(10, 10, 40)))


@pytest.mark.parametrize(("count", "dtype"), [(2, "uint8"), (13, "uint16"), (300, "float32")])
def test_each_band_goes_through_the_steps_the_cache_and_collation_as_it_would_alone(count, dtype):
    bands = (photo(20, 24, count) / (255 if dtype == "float32" else 1)).astype(dtype)
    moves = [T.RandomResizedCrop(12), T.RandomHorizontalFlip(1), T.Pad(2), T.Normalize(0.1, 0.5), T.ToCHW()]

    def two_epochs(data):
        steps = [T.Decode("all", keep_depth=True), *moves]
        with DataLoader([{"image": data}] * 2, 2, transform=steps, seed=0, num_workers=0, cache="memory") as loader:
            batches = [batch["image"].copy() for _ in range(2) for batch in loader]
            assert loader.stats().cache_hits == 2
        return np.concatenate(batches)

    whole, alone = two_epochs(tiff(bands)), two_epochs(tiff_encoded(bands[..., -1].copy()))
    assert whole.shape == (4, count, 16, 16)
    one_level = {"uint8": 2 / 255, "uint16": 2 / 65535, "float32": 1e-5}[dtype]
    np.testing.assert_allclose(whole[:, -1:], alone, atol=1.01 * one_level)


def test_an_unmarked_fourth_band_is_alpha_only_if_it_is_mostly_clear_or_opaque():
    image = noise(20, 24, 4)
    with pytest.raises(T.DecodeError, match="4 bands"):
        T.Decode()(opencv_encoded(image, ".tif"))
    image[..., 0] = 0  # which is written last
    assert (T.Decode()(opencv_encoded(image, ".tif")) == 255).all()
