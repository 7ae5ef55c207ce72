"""Real training programs under `runflat run`. More are in tests/with_torchvision."""

import pytest
from real_programs import check_trains_past_a_bad_sample

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("ranks", [1, 2])
def test_lightning_trains_past_a_crash(ranks):
    pytest.importorskip("lightning")
    check_trains_past_a_bad_sample("lightning", ranks)


def test_the_hugging_face_trainer_trains_past_a_crash():
    pytest.importorskip("transformers")
    check_trains_past_a_bad_sample("transformers")
