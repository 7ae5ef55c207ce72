import copy
import warnings
from typing import Any

import numpy as np

import runflat.transforms.geometry as geometry
from runflat.transforms.errors import ChainError
from runflat.transforms.fields import Fields
from runflat.transforms.ops.wrapper import Wrapper
from runflat.transforms.roles import Role

_THRESHOLDS = ("min_area", "min_visibility", "min_width", "min_height", "max_accept_ratio")
_ROLES: dict[str, Role] = {"image": "image", "mask": "mask", "masks": "mask"}
_KINDS = (("images", "image"), ("planes", "mask"))  # by our name, and by that of albumentations


class Albumentations(Wrapper):
    """Run an albumentations transform on a sample, and keep its boxes, masks and keypoints in step with the image.

    Args:
        transform: A transform, a list or a Compose. Only the thresholds of its `bbox_params` are used, not the format.
            Its `additional_targets` give fields their roles, as `Fields` does. Maps are moved as masks are.
        keypoint_pairs: The (left, right) keypoint indices that swap in a mirror image. The default is the dataset's.
    """

    def __init__(self, transform: Any, keypoint_pairs: geometry.Pairs | None = None) -> None:
        import albumentations as A

        super().__init__(transform, keypoint_pairs)
        steps, p, limits = list(transform) if isinstance(transform, (list, tuple)) else [transform], 1, {}
        if isinstance(transform, A.Compose):
            steps, p = list(transform.transforms), transform.p
            theirs = getattr(transform.processors.get("bboxes"), "params", None)
            limits = {name: getattr(theirs, name) for name in _THRESHOLDS if hasattr(theirs, name)}
        targets = getattr(transform, "additional_targets", {})
        if others := [name for name, kind in targets.items() if kind not in _ROLES]:
            raise ValueError(f"additional_targets can be images and masks, which {others} are not. Remove them there.")
        self.roles = {name: _ROLES[kind] for name, kind in targets.items()}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # a Compose of colour steps warns that it has no use for labels
            self._compose = A.Compose(
                copy.deepcopy(steps),  # a Compose takes over the generators of its steps
                bbox_params=A.BboxParams("pascal_voc", **limits),
                keypoint_params=A.KeypointParams("xy", remove_invisible=False),
                p=p,
            )
        self._targets: dict[str, str] = {}

    def call(self, given: Fields) -> Fields:
        # The first of each kind goes by the library's own name.
        names = {kind: [f"{kind}{number or ''}" for number in range(len(given[ours]))] for ours, kind in _KINDS}
        if further := {name: kind for kind in names for name in names[kind][1:] if name not in self._targets}:
            self._compose.add_targets(further)
            self._targets |= further
        planes = [np.ascontiguousarray(np.moveaxis(each, 0, 2)) if each.ndim == 3 else each for each in given["planes"]]
        arguments = dict(zip([*names["image"], *names["mask"]], [*given["images"], *planes], strict=True))
        if len(given.get("masks", ())):
            arguments["masks"] = given["masks"]
        for ours, theirs in (("boxes", "bboxes"), ("points", "keypoints")):
            if ours in given:
                arguments[theirs] = np.column_stack([given[ours], np.arange(len(given[ours]))]).astype(np.float32)

        result: Fields = given | self._compose(**arguments) | {"layout": "HWC"}

        result["images"] = [result[name] for name in names["image"]]
        if not isinstance(result["image"], np.ndarray):  # after ToTensorV2
            result.update(images=[image.numpy().transpose(1, 2, 0) for image in result["images"]], layout="CHW")
        result["planes"] = [np.asarray(result[name]) for name in names["mask"]]
        for number, (before, plane) in enumerate(zip(given["planes"], result["planes"], strict=True)):
            if before.ndim == 3 and plane.shape[:2] == result["images"][0].shape[:2]:
                result["planes"][number] = np.moveaxis(np.atleast_3d(plane), 2, 0)
        if "boxes" in given:
            boxes = np.reshape(result["bboxes"], (-1, 5))
            result.update(boxes=boxes[:, :4], rows=boxes[:, 4].astype(np.intp))
            if "masks" in given:
                result["masks"] = np.asarray(result["masks"])[result["rows"]]
        if "points" in given:
            found = np.reshape(result["keypoints"], (-1, 3))
            rows = found[:, 2].astype(np.intp)
            if len(np.unique(rows)) < len(rows):
                raise ChainError(
                    "Albumentations mirrored keypoints into the border, where it is unknown whose they are and "
                    "which side is which. Use border_mode=cv2.BORDER_CONSTANT."
                )
            result["points"] = np.full_like(given["points"], np.nan)
            result["points"][rows] = found[:, :2]
        return result
