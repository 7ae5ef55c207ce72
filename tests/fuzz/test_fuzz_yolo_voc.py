"""Whatever is done to the settings, names, lists and rarer shapes of YOLO and VOC: sound samples, or a clear error."""

import pytest
from annotated import save
from hypothesis import given
from hypothesis import strategies as st
from mutations import fuzz
from test_fuzz_annotations import XML, XML_WORDS, samples_of, saved

from runflat.sources import VOC, YOLO

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

DARKNET = {
    "obj.data": "classes = 2\ntrain = data/train.txt\nnames = data/x.list\n",
    "x.list": "0 dog\n1 cat\n",
    "train.txt": "data/a.png\n./b.png\n",
    "a.txt": "1 .5 .5 .5 .5",
    "b.txt": "0 .5 .5 .5 .5 7",
}
DOTA = "gsd:1\n1 1 9 1 9 9 1 9 cat 0\n"
NOTES = '{"categories": [{"id": 0, "name": "dog"}, {"id": 1, "name": "cat"}]}'
SHAPES = """<annotation>
<object><name>cat</name><robndbox><cx>9</cx><cy>9</cy><w>4</w><h>2</h><angle>1</angle></robndbox>
</object><object><name>cat</name><polygon><x1>1</x1><y1>1</y1><x2>5</x2><y2>9</y2></polygon></object>
<object><name>cat</name><bndbox><xmin>1</xmin><ymin>2</ymin><xmax>30</xmax><ymax>40</ymax></bndbox>
<attributes><attribute><name>rotation</name><value>30</value></attribute></attributes></object></annotation>"""


@pytest.fixture
def root(tmp_path):
    return save(tmp_path / "data", {}, ["a.png", "b.png"])


@fuzz(60)
@given(edit=st.one_of(st.fixed_dictionaries({name: saved(text)}) for name, text in DARKNET.items()))
def test_darknet(root, edit):
    samples_of(root, DARKNET | edit, lambda: YOLO(root))


@fuzz(30)
@given(text=saved(NOTES))
def test_label_studio_notes(root, text):
    samples_of(root, {"notes.json": text, "a.txt": "1 .5 .5 .5 .5"}, lambda: YOLO(root))


@fuzz(60)
@given(text=saved(DOTA) | saved("1 .1 .1 .9 .1 .5 .8 3\n"), masks=st.booleans())
def test_dota_rows_and_polygons_never_cost_another_sample(root, text, masks):
    files = {"a.txt": "1 .25 .25 .75 .25 .5 .75", "b.txt": text}
    samples = samples_of(root, files, lambda: YOLO(root, classes=["dog", "cat"], masks=masks, rows="polygon"))
    assert samples["a.png"] == (["cat"], [[16, 12, 48, 36]])


@fuzz(40)
@given(text=saved(DOTA))
def test_dota(root, text):
    samples = samples_of(root, {"a.txt": DOTA, "c.png": b"", "c.txt": DOTA, "b.txt": text}, lambda: YOLO(root))
    assert samples["a.png"] == (["cat"], [[1, 1, 9, 9]])


@fuzz(60)
@given(text=saved(SHAPES, XML_WORDS), names=saved("# label\ncat:1,2,3::\n"))
def test_voc_shapes_and_names_never_cost_another_sample(root, text, names):
    samples = samples_of(root, {"a.xml": XML, "b.xml": text, "labelmap.txt": names}, lambda: VOC(root))
    assert samples["a.png"] == (["cat"], [[1, 2, 30, 40]])


@fuzz(30)
@given(text=saved("b\nb.png b.xml\n"), split=st.sampled_from(["train", "val", None]))
def test_voc_lists(root, text, split):
    samples_of(root, {"a.xml": XML, "b.xml": XML, "train.txt": "a", "val.txt": text}, lambda: VOC(root, split))
