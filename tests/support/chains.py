"""Steps with random arguments, for random chains."""

from runflat import transforms as T


def upright_steps(draw):
    def size():
        return draw.randint(70, 130), draw.randint(70, 130)

    return [
        T.Resize(size()),
        T.Resize(draw.randint(70, 120), max_size=140),
        T.RandomShortestSize([70, 90, 110], 150),
        T.CenterCrop(size()),
        T.RandomCrop(size(), padding=draw.randint(0, 9), pad_if_needed=True),
        T.RandomResizedCrop(size(), scale=(0.6, 1)),
        T.RandomHorizontalFlip(),
        T.RandomVerticalFlip(),
        T.Pad([draw.randint(0, 12) for _ in range(4)]),
        T.Letterbox(size(), fill=0),
        T.RandomZoomOut(side_range=(1, 1.4)),
        T.RandomIoUCrop(min_scale=0.7),
        T.RandomApply([T.RandomHorizontalFlip(1), T.Pad(3)]),
        T.RandomChoice([T.Resize(size()), T.CenterCrop(size())]),
        T.Mosaic(200, fill=0, p=0.5),
        T.CutMix(p=0.5),
    ]


def turning_steps(draw):
    return [
        T.RandomAffine(25, (0.1, 0.1), (0.9, 1.2), (-8, 8, -8, 8), draw.choice(["nearest", "bilinear"])),
        T.RandomRotation(180, "bilinear", expand=draw.random() < 0.5),
    ]


def colour_steps():
    return [
        T.ColorJitter(0.3, 0.3, 0.3, 0.1),
        T.RandomPhotometricDistort(),
        T.RandomGrayscale(0.5),
        T.GaussianBlur(5),
        T.RandomErasing(),
        T.RandomSolarize(128),
        T.RandAugment(),
        T.TrivialAugmentWide(),
    ]
