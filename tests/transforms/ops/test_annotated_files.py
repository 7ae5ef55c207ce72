"""Decode, with masks and with the size at which an image was annotated."""

import numpy as np
import pytest
from epochs import blamed, run_epoch
from painting import assert_labels_on_paint, painted
from pictures import as_stored, encoded, exif, opencv_encoded, photo
from PIL import Image

from runflat import transforms as T

IDS = np.kron(np.array([[0, 1], [20, 255]], np.uint8), np.ones((24, 32), np.uint8))
IMAGE = encoded(photo())


def with_palette(ids):
    image = Image.fromarray(ids)
    image.putpalette(np.random.default_rng(0).integers(0, 256, 768).tolist())
    return image


@pytest.mark.parametrize(
    ("file", "ids"),
    [
        (encoded(with_palette(IDS)), IDS),
        (encoded(np.dstack([IDS] * 3)), IDS),
        (encoded(IDS > 1), IDS > 1),
        (encoded(IDS * np.uint16(200)), IDS * np.uint16(200)),
        (opencv_encoded(np.dstack([IDS * np.uint16(2)] * 3), ".png"), IDS * np.uint16(2)),
    ],
    ids=["palette", "grey as RGB", "1-bit", "16-bit", "16-bit RGB"],
)
def test_class_ids_are_kept_through_decode_and_resize(tmp_path, file, ids):
    (tmp_path / "mask.png").write_bytes(file)
    sample = T.Compose([T.Decode(), T.Resize(24)])({"image": IMAGE, "mask": tmp_path / "mask.png"})
    np.testing.assert_array_equal(sample["mask"], ids[::2, ::2])


@pytest.mark.parametrize(
    ("fields", "kind"),
    [
        ({"mask": encoded(photo())}, "annotation"),
        ({"mask": Image.fromarray(photo())}, "annotation"),
        ({"mask": encoded(IDS, "JPEG")}, "annotation"),
        ({"mask": encoded(IDS[1:])}, "annotation"),
        ({"mask": encoded(IDS[1:]), "boxes": [[1, 1, 9, 9]]}, "annotation"),
        ({"mask": encoded(IDS)[:-30]}, "decode"),
        ({"annotated_size": (96, 128)}, "annotation"),
        ({"annotated_size": (64, 48)}, "annotation"),
        ({"annotated_size": (0, 0), "boxes": [[1, 1, 900, 9]]}, "annotation"),
    ],
)
def test_labels_that_do_not_fit_cost_their_sample(make_loader, fields, kind):
    loader = make_loader([{"image": IMAGE}, {"image": IMAGE, **fields}], transform=T.Decode())
    run_epoch(loader)
    assert blamed(loader) == [(1, kind)]


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("told_by", ["annotated_size", "mask", "masks"])
def test_labels_lie_on_a_rotated_file_whichever_way_it_was_annotated(format, orientation, told_by):
    sample = painted(1, 96, 128)
    signs = {
        "annotated_size": {"annotated_size": (96, 128)},
        "mask": {"mask": with_palette(sample["mask"])},
        "masks": {"mask": None},
    }
    stored = [as_stored(sample["image"], orientation)] + [sample["image"]] * (orientation > 4)
    for pixels in stored:
        given = sample | {"image": encoded(pixels, format, exif=exif(orientation), quality=95)}
        given |= signs[told_by]
        result = T.Decode()(given)
        assert "annotated_size" not in result
        assert_labels_on_paint(result | {"mask": sample["mask"]})
