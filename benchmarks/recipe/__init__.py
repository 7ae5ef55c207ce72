"""The ImageNet training recipe in each peer, set up as its own documentation advises."""

BATCH_SIZE = 64
SIZE = 224
MEAN = (0.485, 0.456, 0.406)
STD = (0.229, 0.224, 0.225)
AREA = (0.08, 1.0)
RATIO = (3 / 4, 4 / 3)
ATTEMPTS = 10  # at a region that fits
