import runflat.transforms.geometry as geometry
import runflat.transforms.objects as objects
from runflat.transforms.arguments import index_pairs, probability
from runflat.transforms.check import Review
from runflat.transforms.context import Context
from runflat.transforms.fields import Fields


class _RandomFlip(geometry.Geometric):
    horizontal: bool
    takes_pending_masks = True

    def __init__(self, p: float = 0.5, keypoint_pairs: geometry.Pairs | None = None) -> None:
        self.p = probability(p)
        self.keypoint_pairs = index_pairs(keypoint_pairs)

    def apply(self, fields: Fields, context: Context) -> None:
        if context.random() < self.p:
            geometry.flip(fields, context, self.horizontal)
            if objects.has(fields, "keypoints"):
                pairs = context.keypoint_pairs if self.keypoint_pairs is None else self.keypoint_pairs
                geometry.swap_sides(fields, self.name, pairs)

    def review(self, review: Review) -> None:
        if "keypoints" in review.labels and not review.knows_pairs and self.keypoint_pairs is None:
            review.report(self, geometry.UNKNOWN_PAIRS)
        super().review(review)


class RandomHorizontalFlip(_RandomFlip):
    """Randomly flip the image and its labels from left to right.

    Args:
        p: The probability of a flip.
        keypoint_pairs: The (left, right) keypoint indices that swap in a mirror image. The default is the dataset's.
    """

    horizontal = True


class RandomVerticalFlip(_RandomFlip):
    """Randomly flip the image and its labels from top to bottom.

    Args:
        p: The probability of a flip.
        keypoint_pairs: The (left, right) keypoint indices that swap in a mirror image. The default is the dataset's.
    """

    horizontal = False
