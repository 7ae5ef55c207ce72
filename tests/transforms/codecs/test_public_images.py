"""Real files, each judged by a decoder other than the one that Decode uses for it, where there is one."""

from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import pytest
from pictures import difference, load_folder
from PIL import Image, ImageOps

from runflat import transforms as T


def upright_by_pillow(path):
    with Image.open(path) as image:
        return ImageOps.exif_transpose(image).convert("RGB")


def mode_of(path):
    with Image.open(path) as image:
        return image.mode


def as_rgb(image):
    image = np.atleast_3d(image)
    return image[:, :, :3] if image.shape[2] >= 3 else image[:, :, [0, 0, 0]]


def reference(path):
    """The picture at its own depth, and the mean difference in levels that two decoders may show."""
    data, folder = path.read_bytes(), path.parent.name
    if path.name == "testorig12.jpg":
        return np.asarray(upright_by_pillow(path.with_name("testorig.jpg"))), 3
    if folder in ("jpeg", "exif", "mpo") and "410" not in path.name:
        return np.asarray(upright_by_pillow(path)), 2 * (mode_of(path) == "CMYK")  # which each rounds its own way
    if folder in ("pngsuite", "apng"):
        return as_rgb(imagecodecs.png_decode(data)), 0
    if folder == "gif":
        image = imagecodecs.gif_decode(data, index=0)
        if image.shape[2] == 4:  # versions differ in what they put under a clear pixel, and the file has a colour there
            with Image.open(path) as opened:
                image[image[..., 3] == 0, :3] = np.reshape(opened.getpalette(), (-1, 3))[opened.info["transparency"]]
        return as_rgb(image), 0
    if folder == "avif":
        image = as_rgb(imagecodecs.avif_decode(data))
        image = image if image.dtype == np.uint8 else (image / 1023 * 255).round().astype(np.uint8)
        return image.swapaxes(0, 1) if path.name == "rot1mir0.avif" else image, 1  # a quarter turn, then a mirror
    if path.name == "hopper_orientation_6.webp":
        return np.rot90(imagecodecs.webp_decode(data), -1), 0
    if path.name in ("anim.webp", "iss634.webp"):  # animations, which older versions of OpenCV do not read
        return as_rgb(imagecodecs.webp_decode(data, index=0)), 0
    if path.name.startswith("hpredict"):  # their colours are stored multiplied by alpha
        image = imagecodecs.tiff_decode(data)
        return (image[:, :, :3] * 255.0 // image[:, :, 3:].clip(1)).clip(0, 255).astype(np.uint8), 0
    if path.name.startswith(("rgb32f", "10ct")):
        return as_rgb(imagecodecs.tiff_decode(data)), 0
    image = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)
    return image[:, :, ::-1], 3 * ("565" in path.name)  # OpenCV does not stretch 5 bits to white


def in_levels(image):
    if image.dtype.kind != "f":
        return image / (np.iinfo(image.dtype).max / 255)
    return 255 * image.clip(0, 1)


@pytest.mark.parametrize("folder", ["apng", "avif", "bmp", "exif", "gif", "jpeg", "mpo", "pngsuite", "tiff", "webp"])
def test_every_format_decodes_to_the_right_pixels(real_data, folder):
    root = real_data / "formats" / folder

    def decode(sample):
        is_float = Path(sample["path"]).name.startswith(("rgb32f", "10ct"))
        return T.Decode(background=None, value_range=(0, 1) if is_float else None)(sample)

    images, failures = load_folder(root, decode)
    assert not failures
    assert set(images) == {path.name for path in root.iterdir()}
    for name, image in images.items():
        expected, tolerance = reference(root / name)
        if expected.dtype != np.uint8:
            np.testing.assert_array_equal(
                T.Decode(keep_depth=True, background=None)(root / name), expected, name, strict=True
            )
            expected, tolerance = in_levels(expected), 0.5
        assert image.dtype == np.uint8
        assert difference(image, expected) <= tolerance, name


@pytest.mark.parametrize("folder", ["apng", "avif", "bmp", "gif", "pngsuite", "webp"])
def test_transparent_files_look_as_pillow_shows_them_on_white(real_data, folder):
    seen = 0
    for path in (real_data / "formats" / folder).iterdir():
        with Image.open(path) as image:
            if image.has_transparency_data and not image.mode.startswith("I") and path.name != "tbbn2c16.png":
                shown = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
                assert difference(T.Decode()(path), shown.convert("RGB")) < 0.6, path.name
                seen += 1
    assert seen


def test_the_eight_orientations_of_one_photo_agree(real_data):
    images, _ = load_folder(real_data / "formats/exif", [T.Decode(), T.Resize(100)])
    for name, image in images.items():
        assert difference(image, images["Landscape_1.jpg"]) < 1, name  # each has its own number painted on


def test_the_one_cut_file_among_saved_web_images_is_named(real_data):
    images, [failure] = load_folder(real_data / "voc/kangaroo/images", [T.Decode(), T.Resize(32)], num_workers=2)
    assert len(images) == 43
    assert failure.kind == "decode"
    assert "00090.jpg is cut short" in failure.message


def test_camera_photos_load_upright_and_close_to_a_full_decode(real_data):
    images, failures = load_folder(real_data / "large", [T.Decode(), T.Resize(128)])
    assert (len(images), failures) == (11, [])
    for name, image in images.items():
        expected = upright_by_pillow(real_data / "large" / name)
        assert (expected.height > expected.width) == (image.shape[0] > image.shape[1])
        assert difference(image, expected.resize(image.shape[1::-1], Image.Resampling.BILINEAR)) < 1, name
