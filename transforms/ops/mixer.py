"""What the steps that combine samples share.

Among a loader's `transform`, a partner is another sample that has been through the earlier steps. Among its
`batch_transform`, it is a batch-mate, which costs nothing more.
"""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

import runflat.transforms.geometry as geometry
import runflat.transforms.images as images
import runflat.transforms.objects as objects
from runflat.transforms.base import ANY_IMAGE
from runflat.transforms.context import Context, partners_from
from runflat.transforms.errors import ChainError
from runflat.transforms.fields import Fields
from runflat.transforms.render.pending import Pending
from runflat.transforms.roles import PER_OBJECT

_TRIES = 8
_TINY_BATCH = 3


class Mixer(geometry.Geometric):
    needs = ANY_IMAGE
    draws_partners = True
    mixes_with_itself = True  # in a batch where no other sample goes with it
    refuses = {"to_original": "joins several images, so there is no one original. Remove TrackOriginal."}  # noqa: RUF012

    def take(self, fields: Fields, context: Context) -> None:
        super().take(fields, context)
        names = set(objects.per_object_names(fields, context))
        if objects.has(fields, "keypoints") and "keypoints" not in names:
            raise ChainError(f"{self.name} joins objects, but keypoints is one skeleton. Make it 1 x K x 3.")
        if "labels" in names and names.isdisjoint(("boxes", "masks", "keypoints")):
            raise ChainError(f"{self.name} takes labels to have a row for each box. Name the image's own class label.")

    def run_batch(self, samples: list[Any], context: Context) -> list[Any]:
        """A sample's partners are the next ones that go with it. One that goes with none is left to the collation."""
        batch = [self._prepared(sample, context) for sample in samples]
        forms = [self.form(fields, context) for fields in batch]
        if len(samples) > _TINY_BATCH and 2 * max(map(forms.count, forms)) <= len(forms):
            raise ChainError(self._unlike(*list(dict.fromkeys(forms))[:2]))
        results, own_partner, apply = [], context.partner, self.for_batch(context)
        try:
            for place, sample in enumerate(samples):
                after = [*range(place + 1, len(samples)), *range(place + 1)]
                mates = [batch[at] for at in after if forms[at] == forms[place]]
                context.partner = partners_from(itertools.cycle(mates))
                fields = dict(batch[place])
                if len(mates) > 1 or self.mixes_with_itself:
                    apply(fields, context)
                results.append(self.in_form_of(sample, fields, context))
        finally:
            context.partner = own_partner
        return results

    def for_batch(self, context: Context) -> Callable[[Fields, Context], None]:
        """What to apply to each sample of one batch."""
        return self.apply

    def partner(self, fields: Fields, context: Context) -> Fields:
        """If several in a row do not go with the sample, the sample is the odd one."""
        for _ in range(_TRIES):
            other: Fields = context.partner(lambda sample: self._prepared(sample, context))
            ours, theirs = self.form(fields, context), self.form(other, context)
            if ours == theirs:
                return other
        raise ValueError(self._unlike(ours, theirs))

    def form(self, fields: Fields, context: Context) -> tuple[object, ...]:
        """What must be the same in samples that are mixed."""
        roles = context.roles
        names = [name for name in ("label", *roles.masks, *PER_OBJECT, *roles.per_object) if objects.has(fields, name)]
        planes = [(name, by, fields[name]) for name, by, _ in planes_of(fields, context)]
        return *((name, by, len(each.frames), each.depth, each.channels) for name, by, each in planes), *names

    def _prepared(self, sample: Any, context: Context) -> Fields:
        fields = self.fields_of(sample, context)
        context.labels_checked = False
        self.take(fields, context)
        images.change(fields, context, Pending.decoded)  # now, while a damaged file is still its own sample's fault
        return fields

    def _unlike(self, ours: object, theirs: object) -> str:
        return f"{self.name} needs samples of one form, but got {ours} and {theirs}. Put it after the resize or crop."


def size_of(fields: Fields) -> tuple[int, int]:
    return fields["image"].height, fields["image"].width


def planes_of(fields: Fields, context: Context) -> list[tuple[str, int, bool]]:
    """As `images.followers`, with the image itself."""
    return [("image", 1, False), *images.followers(fields, context)]


def paste_labels(fields: Fields, tile: Fields, context: Context, top: int, left: int) -> None:
    """Put the tile's masks on the sample's, and move its objects to where they now lie."""
    (rows, columns), (height, width) = size_of(tile), size_of(fields)
    window = slice(top, top + rows), slice(left, left + columns)
    for name in context.roles.masks:
        if objects.has(fields, name):
            mask = fields[name] = fields[name].astype(np.promote_types(fields[name].dtype, tile[name].dtype))
            mask[window if objects.has_channels_last(mask, fields) else (..., *window)] = tile[name]
    for name in (*context.roles.interpolated, *context.roles.masks):
        tile.pop(name, None)
    if not context.roles.spatial.isdisjoint(tile):
        geometry.pad(tile, context, (left, top, width - left - columns, height - top - rows), 0)
