"""The built-in steps for each family of sources, drawn from `rng`."""

from chaos.corpus import CLASSES
from chaos.rigging import stamp
from runflat import transforms as T


def maybe(rng, chance, *steps):
    return [rng.choice(steps)] if rng.random() < chance else []


def opening(source):
    """The steps that say what a sample holds, and decode it."""
    if source.family in ("CHW", "THWC"):
        return [T.Layout(source.family)]
    return [T.Fields(depth="map")] * (source.family == "paired") + [T.Decode()] * source.is_encoded


def augmenting(scenario, rng):
    """The steps after those, and the batch steps."""
    family = scenario.source.family
    if family == "numbers":
        return [], []
    if family == "boxes":
        return _for_boxes(scenario, rng)
    if family == "pictures":
        return _for_pictures(scenario, rng)
    colours = [] if family == "CHW" else maybe(rng, 0.3, T.ColorJitter(0.3, 0.3)) + maybe(rng, 0.5, T.ToCHW())
    return [_crop(scenario, rng), T.RandomHorizontalFlip(), *colours], []


def _for_boxes(scenario, rng):
    steps = maybe(rng, 0.3, T.RandomIoUCrop(), T.RandomZoomOut(side_range=(1, 2)), T.RandomAffine(10))
    steps += [T.RandomHorizontalFlip(), T.Mosaic(48, p=0.3) if scenario.mixes else T.Resize(32, max_size=48)]
    return steps, [T.PadBatch(16), *maybe(rng, 0.4, T.PadBoxes())]


def _for_pictures(scenario, rng):
    ending = maybe(rng, 0.5, T.Normalize((0.5, 0.4, 0.3), (0.2, 0.3, 0.2))) + maybe(rng, 0.5, T.ToCHW())
    if scenario.has_views:
        return [T.Views([[_crop(scenario, rng), T.RandomHorizontalFlip()] for _ in range(3)]), *ending], []
    steps = [_crop(scenario, rng), *maybe(rng, 0.6, T.RandomHorizontalFlip())]
    steps += maybe(rng, 0.2 * scenario.has_users_code, stamp)
    colours = T.ColorJitter(0.3, 0.3), T.TrivialAugmentWide(), T.RandomErasing(), T.RandomSolarize(128), T.RandAugment()
    steps += maybe(rng, 0.15, *colours)
    if scenario.mixes:
        return [*steps, rng.choice([T.MixUp, T.CutMix])(num_classes=CLASSES), *ending], []
    return steps + ending, maybe(rng, 0.1, T.CutMix(num_classes=CLASSES))


def _crop(scenario, rng):
    if scenario.sampler == "Buckets":
        return T.ResizeToBucket(crop="random")
    side = rng.choice([16, 16, 40])
    return rng.choice([T.RandomResizedCrop(side), T.RandomResizedCrop(side), T.Letterbox(side), T.RandomCrop(16)])
