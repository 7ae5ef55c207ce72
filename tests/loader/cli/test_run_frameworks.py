"""Real training programs under `runflat run`. More are in tests/with_torchvision."""

import pytest
from real_programs import check_trains_past_a_bad_sample
from trainers import needs

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("ranks", [1, 2])
def test_lightning_trains_past_a_crash(ranks):
    needs("lightning")
    check_trains_past_a_bad_sample("lightning", ranks)


def test_the_hugging_face_trainer_trains_past_a_crash():
    needs("transformers")
    check_trains_past_a_bad_sample("transformers")
