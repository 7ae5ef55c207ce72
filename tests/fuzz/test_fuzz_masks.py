"""Whatever is done to a mask, a class file or a split's list: ids of the classes, or an error that says where."""

import imagecodecs
import pytest
from annotated import PNG, save
from hypothesis import given
from hypothesis import strategies as st
from mask_files import BLACK, GREEN, RED, mask, palette_mask, stripes
from mutations import edited_bytes, edited_text, fuzz
from pictures import tiff_encoded

from runflat import transforms as T
from runflat.sources import VOCSegmentation

FILES = {"JPEGImages/a.png": PNG, "SegmentationClass/a.png": mask(BLACK, RED, GREEN)}
TEXTS = [
    ("labelmap.txt", "# label:color_rgb:parts:actions\nground:0,0,0::\nowl:128,0,0::\nfox:0,128,0::\n"),
    ("label_colors.txt", "0 0 0 ground\n128 0 0 owl\n0 128 0 fox\n"),
    ("class_dict.csv", "name,r,g,b\nground,0,0,0\nowl,128,0,0\nfox,0,128,0\n"),
    ("_classes.csv", "Pixel Value, Class\n0, ground\n1, owl\n255, void\n"),
    ("classes.txt", "ground\nowl\n"),
    ("ImageSets/Segmentation/train.txt", 'a\n"JPEGImages/a.png" a.png\n'),
]
MASKS = [
    palette_mask([BLACK, RED], 0, 1),
    b"P5 64 48 3\n" + stripes(0, 1).tobytes(),
    tiff_encoded(stripes(BLACK, RED, dtype="u2"), compression="deflate"),
    imagecodecs.jpeg2k_encode(stripes(0, 1), reversible=True),
]


def assert_sound(root, **options):
    try:
        source = VOCSegmentation(root, **options)
    except (ValueError, FileNotFoundError) as error:
        message = str(error)
    else:
        try:
            ids = T.Decode(max_pixels=100_000)(source[len(source) - 1])["mask"]
        except (T.AnnotationError, T.DecodeError) as error:
            message = str(error)
        else:
            assert ((ids < len(source.classes)) | (ids == 255)).all()
            return
    assert str(root) in message or "mask" in message


@pytest.mark.parametrize(("name", "text"), TEXTS, ids=dict(TEXTS))
@fuzz(8)
@given(data=st.data())
def test_edited_text_gives_ids_or_an_error(tmp_path, name, text, data):
    assert_sound(save(tmp_path, FILES | {name: data.draw(edited_text(text))}))


@fuzz(20)
@given(file=st.sampled_from(MASKS).flatmap(edited_bytes), values=st.sampled_from([None, [0, 1], [BLACK, RED]]))
def test_an_edited_mask_gives_ids_or_an_error(tmp_path, file, values):
    assert_sound(save(tmp_path, FILES | {"SegmentationClass/a.png": file}), classes=["ground", "owl"], values=values)
