"""Whatever is done to a Parquet file: samples, or an error that names the file."""

import logging

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mutations import edited_bytes, edited_data, fuzz
from parquet_files import IMAGE, class_label, embedded, picture, table_bytes

from runflat.sources import Parquet
from runflat.transforms import AnnotationError, DecodeError

pytestmark = pytest.mark.filterwarnings("error")

IMAGES = [picture(number, 2) for number in range(6)]
OBJECTS = [{"bbox": [[0, 0, 1, 1]], "category": [1]}] * 6
COLUMNS = {"image": list(map(embedded, IMAGES)), "label": [0, 1, 2] * 2, "objects": OBJECTS}
FEATURES = {"image": IMAGE, "label": class_label(), "objects": {"category": [class_label()]}}
FILE = table_bytes(COLUMNS, FEATURES, rows=3, write_page_checksum=True)
FOOTER = len(FILE) - 8 - int.from_bytes(FILE[-8:-4], "little")
OPTIONS = st.sampled_from([{"label": "label"}, {"box_format": "xywh"}])


@pytest.fixture
def path(tmp_path, caplog):
    caplog.set_level(logging.ERROR, "runflat")
    return tmp_path / "a.parquet"


def samples_of(path, data, options):
    path.write_bytes(data)
    samples, errors, source = {}, [], ()
    try:
        source = Parquet(path, **options)
    except ValueError as error:
        errors.append(error)
    for index in range(min(len(source), 20)):
        try:
            samples[index] = source[index]
        except (AnnotationError, DecodeError) as error:
            errors.append(error)
    for error in errors:
        assert type(error) in (ValueError, AnnotationError, DecodeError)
        assert str(path) in str(error)
    for sample in samples.values():
        assert all(0 <= label < len(source.classes) for label in sample.get("labels", [sample.get("label", 0)]))
    return samples


@fuzz(40)
@given(data=edited_bytes(FILE, 4, FOOTER, keep_length=True), options=OPTIONS)
def test_damaged_pages_give_no_wrong_image(path, data, options):
    assert all(sample["image"] == IMAGES[index] for index, sample in samples_of(path, data, options).items())


@fuzz(60)
@given(data=edited_bytes(FILE, FOOTER) | edited_bytes(FILE, FOOTER, keep_length=True), options=OPTIONS)
def test_damaged_footers(path, data, options):
    samples_of(path, data, options)


@fuzz(30)
@given(features=edited_data(FEATURES), options=OPTIONS)
def test_any_metadata(path, features, options):
    samples_of(path, table_bytes(COLUMNS, features), options)
