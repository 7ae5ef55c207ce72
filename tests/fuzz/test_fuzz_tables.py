"""Whatever is done to a table's labels, objects or splits: sound samples, or an error that names the file."""

import json
import logging

import numpy as np
import pytest
from annotated import save
from hypothesis import given
from hypothesis import strategies as st
from mutations import edited_data, edited_text, fuzz

from runflat.sources import CSV, JSONLines, ListFile
from runflat.transforms import AnnotationError

pytestmark = pytest.mark.filterwarnings("error")

TABLES = [
    "id,owl,fox,is_valid\na,1,0,False\nb,1,1,False\nb,0,1,True\n",
    "image,labels,split\na.png,\"['owl', 'fox']\",train\nb.png,[],train\nb.png,[1 2],val\n",
    "image,labels,set\na.png,owl|fox,train\nb.png,0 1 0,train\n",
    "a.png,1,2,30,40,owl\nb.png,,,,,\nb.png,1,2,3,4,fox\n",
    "file_name,objects,text\na.png,\"[{'bbox': (1, 2, 3, 4), 'category': 'owl'}]\",An owl\nb.png,[],\n",
]
ROW = {"file_name": "b.png", "split": "train", "objects": {"bbox": [[1, 2, 3, 4]], "category": ["owl"], "id": [1]}}


@pytest.fixture
def root(tmp_path, caplog):
    caplog.set_level(logging.ERROR, "runflat")
    return save(tmp_path, {"_classes.txt": "owl\nfox"}, ["a.png", "b.png"])


def samples_of(root, text, kind, **options):
    samples, errors, source = [], [], ()
    try:
        source = kind(save(root, {"m": text}) / "m", **options)
    except (ValueError, FileNotFoundError) as error:
        errors.append(error)
    for index in range(len(source)):
        try:
            samples.append(source[index])
        except AnnotationError as error:
            errors.append(error)
    for error in errors:
        assert type(error) in (ValueError, FileNotFoundError, AnnotationError)
        assert str(root) in str(error)
    for sample in samples:
        if np.ndim(label := sample.get("label")):
            assert len(label) == len(source.classes)
        if "boxes" in sample:
            assert (sample["boxes"][:, :2] < sample["boxes"][:, 2:]).all()
            assert [0 <= label < len(source.classes) for label in sample["labels"]] == [True] * len(sample["boxes"])
        elif isinstance(label, int):
            assert 0 <= label < len(source.classes)
    return samples


@fuzz(100)
@given(data=st.data(), text=st.sampled_from(TABLES), multi_label=st.sampled_from([None, None, True, False]))
def test_tables(root, data, text, multi_label):
    split = "train" if "train" in text or "is_valid" in text else None
    samples_of(root, data.draw(edited_text(text, "(|)\\")), CSV, split=split, multi_label=multi_label)


@fuzz(60)
@given(line=edited_data(ROW).map(json.dumps) | edited_text(json.dumps(ROW)))
def test_a_line_of_objects_never_changes_another_sample(root, line):
    text = f"{json.dumps(ROW | {'file_name': 'a.png'})}\n" * 5 + line  # the majority decides between names and numbers
    samples = samples_of(root, text, JSONLines, split="train")
    assert not samples or samples[0]["boxes"].tolist() == [[1, 2, 4, 6]] * 5


@fuzz(40)
@given(line=edited_text("b.png 1,2,3,4,0 5,6,7,8,1"))
def test_a_line_of_boxes_never_changes_another_sample(root, line):
    samples = samples_of(root, "a.png 1,2,3,4,1\n" * 5 + line, ListFile)
    assert not samples or (samples[0]["boxes"].tolist(), samples[0]["labels"].tolist()) == ([[1, 2, 3, 4]], [1])


def test_objects_with_very_many_keys_cost_one_sample(root):
    row = ROW | {"objects": [{"bbox": [1, 2, 3, 4], f"key{n}": 0} for n in range(1001)]}
    source = JSONLines(save(root, {"m": json.dumps(ROW | {"file_name": "a.png"}) + "\n" + json.dumps(row)}) / "m")
    with pytest.raises(AnnotationError, match="1,000 different keys"):
        source[1]
