import numpy as np
import pytest
import simplejpeg
from painting import Painted, assert_labels_on_paint
from pictures import jpeg, photo

from runflat import transforms as T

LARGE, SMALL = [T.RandomResizedCrop(32), T.ColorJitter(0.4)], T.RandomResizedCrop(16)
PHOTOS = [{"image": jpeg(photo(seed=seed)), "label": seed} for seed in range(4)]


def test_a_batch_has_one_array_for_each_view_from_one_decode(make_loader, monkeypatch):
    calls, decode = [], simplejpeg.decode_jpeg
    monkeypatch.setattr(simplejpeg, "decode_jpeg", lambda *given, **named: calls.append(0) or decode(*given, **named))
    steps = [T.Decode(), T.Views([LARGE] * 2 + [SMALL] * 18), T.Normalize(0.5, 0.2), T.ToCHW()]
    [batch] = make_loader(PHOTOS, 4, transform=steps, num_workers=0)
    assert type(batch["image"]) is list
    assert [view.shape for view in batch["image"]] == [(4, 3, 32, 32)] * 2 + [(4, 3, 16, 16)] * 18
    assert len({view.tobytes() for view in batch["image"]}) == 20
    assert (batch["label"].tolist(), len(calls)) == ([0, 1, 2, 3], 4)


def test_workers_make_the_same_views(make_loader):
    steps = [T.Decode(), T.Views([LARGE, SMALL])]
    [ours], [theirs] = (make_loader(PHOTOS, 4, transform=steps, num_workers=count, seed=0) for count in (0, 2))
    assert all(map(np.array_equal, ours["image"], theirs["image"]))


def test_labels_move_with_each_view(make_loader):
    views = T.Views([T.RandomResizedCrop(90, (0.5, 1)), T.CenterCrop(70)])
    [batch] = make_loader(Painted(3), 3, transform=[T.PerObject("names"), views, T.RandomHorizontalFlip()], seed=0)
    for view in range(2):
        for row in range(3):
            assert_labels_on_paint({name: values[view][row] for name, values in batch.items()})


def test_views_take_any_form_of_sample_and_any_function():
    views = T.Views([SMALL, lambda sample: (sample[0][:4], sample[1])])
    (small, strip), label = views((photo(), 7))
    assert (small.shape, strip.shape, label) == ((16, 16, 3), (4, 64, 3), 7)
    assert [view.shape for view in T.Compose([T.Views([SMALL, []]), T.ToCHW()])(photo())] == [(3, 16, 16), (3, 48, 64)]


def test_a_damaged_file_costs_its_sample(make_loader):
    cut = {"image": PHOTOS[0]["image"][:-200], "label": 9}
    loader = make_loader([*PHOTOS, cut], 5, transform=[T.Decode(), T.Views([LARGE, SMALL])])
    assert [batch["label"].tolist() for batch in loader] == [[0, 1, 2, 3]]
    assert loader.quarantine[0].kind == "decode"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"transform": [T.Decode(), T.Views([T.Normalize(0, 1)] * 2), T.ColorJitter(0.4)]}, "not normalised"),
        ({"transform": [T.Decode(), T.Views([SMALL] * 2)], "batch_transform": T.MixUp(1, 4)}, "before Views"),
    ],
)
def test_steps_that_cannot_follow_views_are_refused(make_loader, options, words):
    with pytest.raises(T.ChainError, match=words):
        list(make_loader(PHOTOS, 4, **options))


def test_every_random_branch_must_make_as_many_views():
    two, three = T.Views([SMALL] * 2), T.Views([SMALL] * 3)
    for build in (lambda: T.RandomApply(two), lambda: T.RandomChoice([two, three])):
        with pytest.raises(T.ChainError, match="different numbers of views"):
            build()
    assert len(T.RandomChoice([two, T.Views([LARGE] * 2)])({"image": photo()})["image"]) == 2


def test_a_step_after_a_function_of_the_views_says_where_the_function_belongs():
    with pytest.raises(TypeError, match=r"move it after this step, or into each view of T\.Views"):
        T.Compose([T.Views([SMALL] * 2), lambda sample: sample, T.ToCHW()])({"image": photo()})
