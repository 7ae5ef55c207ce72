"""WebDataset's tar files as an indexed source."""

import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from runflat.dataset import Runs
from runflat.nesting import parse_json
from runflat.sources import paths
from runflat.sources.base import FileSource, facts_of
from runflat.sources.classes import checked_classes
from runflat.sources.draft import Draft
from runflat.sources.file_splits import by_split, folder_of
from runflat.sources.files import IMAGE_SUFFIXES, PathLike
from runflat.sources.label_sets import ImageLabels, MultiLabel, read_cells
from runflat.sources.packed import PackedStrings
from runflat.sources.patterns import files_of_each
from runflat.sources.splits import is_split, usual_name
from runflat.sources.tar_index import MISSING, index_shards
from runflat.sources.tar_scan import BLOCK, LABEL_SUFFIX, Listing
from runflat.sources.text import decode_text
from runflat.storage import reads
from runflat.storage.changes import FileChanged, told_from_an_outage
from runflat.storage.parts import Part
from runflat.storage.urls import StorageOptions
from runflat.transforms.errors import AnnotationError

# Compressed shards are found too, so that the scan can say what to do about them.
_SHARD_SUFFIXES = (".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz", ".tar.zst", ".tar.lz4")
_ADD_MEMBER = "Add one. A sample's members must be neighbours in the shard, as with tar --sort=name."


class TarShards(FileSource):
    """WebDataset tar files, read by index. Samples have `image` (the file's bytes), `label` and `path` (`shard:key`).

    Neighbouring members such as 0001.jpg and 0001.cls make one sample. A part of a shard that cannot be read becomes
    one sample, which raises OSError.

    Args:
        shards: A tar file, a folder, a glob, a pattern such as "train-{000000..000146}.tar", or a list of those.
            Each may be a URL, and must be of one split.
        classes: The class names in label order. By default the names in the .cls members are sorted.
        image: The image's suffix, such as "left.png", where a sample has several.
        label: Whether to read `label` from the .cls members, if there are any.
        multi_label: True, or their separator, where a member has several labels. `label` is then multi-hot.
        fields: Further members, as in `["txt"]` or `{"mask": "seg.png"}`. json is parsed, txt is str, others are bytes.
        index_dir: Where each shard's index is kept, so that it is scanned once: a folder or a URL, which machines can
            share. By default, in the user's cache folder.
        storage_options: The endpoint, credentials and so on for URLs, under obstore's names.
    """

    shuffle_block: int | None = Runs(8)  # neighbours in a batch share a request

    @paths.opens
    def __init__(
        self,
        shards: PathLike | Iterable[PathLike],
        classes: Sequence[str] | None = None,
        *,
        image: str | None = None,
        label: bool = True,
        multi_label: MultiLabel = None,
        fields: Sequence[str] | Mapping[str, str] = (),
        index_dir: PathLike | None = None,
        storage_options: StorageOptions | None = None,
    ) -> None:
        classes = checked_classes(classes)
        self._suffixes = _checked_fields(fields)
        self._shards = files = [
            file for found in files_of_each(shards, _SHARD_SUFFIXES) for file in _of_one_split(found)
        ]
        self._stamps, listings = zip(*index_shards(files, index_dir), strict=True)
        origin = files[0] + (f" and {len(files) - 1} more" if files[1:] else "")
        draft = Draft(origin, paths.common(list(map(paths.parent, files))))
        images = _image_suffixes(origin, listings, image, list(self._suffixes.values()))
        labelled = label and any(LABEL_SUFFIX in listing.members for listing in listings)

        self._lost: dict[int, str] = {}
        texts: list[str] = []
        spans = [self._add(draft, texts, *shard, images, labelled) for shard in zip(files, listings, strict=True)]
        draft.unread += _unread(listings, images, [*self._suffixes.values(), LABEL_SUFFIX])
        self._spans = np.concatenate(spans)
        self._ends = np.cumsum([len(part) for part in spans])
        if self._lost and len(self._lost) == len(draft.images):
            raise OSError(f"No sample of {origin} can be read. The first: {self._lost[0]}")

        found = ImageLabels(classes or [])
        if labelled:
            found = read_cells(draft, texts, lambda n: self._key(n, draft.images[n]), classes, multi_label)
            draft.errors = {sample: error for sample, error in draft.errors.items() if sample not in self._lost}
        super().__init__(draft, found.classes, labels=found.labels, label_sets=found.sets)
        self.fields = (*self.fields[:-1], *self._suffixes, "path")
        self.sample_facts |= facts_of({"mask"} & self._suffixes.keys(), "encoded")

    def _add(
        self, draft: Draft, labels: list[str], shard: str, listing: Listing, images: Sequence[str], labelled: bool
    ) -> NDArray[np.int64]:
        """Add a shard's samples. Returns samples x (the image and each field) x (offset, size, header's CRC)."""
        wanted = [*self._suffixes.values(), *[LABEL_SUFFIX] * labelled]
        spans = np.stack([_spans(listing, suffixes) for suffixes in (images, *([one] for one in wanted))], 1)
        found = spans[..., 0] > 0
        kept = found[:, 0].copy()
        kept[list(listing.lost)] = True
        draft.problems += (_loss(shard, cause) for cause in listing.lost.values())
        if not kept.all():
            example = listing.keys[kept.argmin()]
            draft.problems.append(f"{shard} has {np.sum(~kept)} keys with no image, such as {example!r}: left out.")
        rows = np.flatnonzero(kept)
        for position in np.flatnonzero(~found[rows].all(1)).tolist():
            row, sample = rows.item(position), len(draft.images) + position
            # Beside a lost part, the member that is missing was most likely in it.
            if cause := listing.lost.get(row) or listing.lost.get(row + 1) or listing.lost.get(row - 1):
                self._lost[sample] = _loss(shard, cause)
            else:
                missing = wanted[found[row].argmin() - 1]
                draft.fail(sample, f"{shard}:{listing.keys[row]}", f"it has no .{missing} member", _ADD_MEMBER)
        draft.images += [listing.keys[row] for row in rows.tolist()]
        labels += [listing.labels[row] for row in rows.tolist()]
        return spans[rows, : 1 + len(self._suffixes)]

    def __getitem__(self, index: int) -> dict[str, Any]:
        index = range(len(self))[index]
        if index in self._lost:
            raise OSError(self._lost[index])
        sample = super().__getitem__(index)
        sample["image"], *others = self._read(index)
        path = sample.pop("path")
        for (name, suffix), data in zip(self._suffixes.items(), others, strict=True):
            sample[name] = _parsed(data, suffix, path)
        sample["path"] = path
        return sample

    def key(self, index: int) -> str:
        """The shard and the sample's key, or the shard and the offset of a part that is lost."""
        return self._key(range(len(self))[index], self._images[index])

    def name_checksums(self) -> NDArray[np.uint32]:
        """One for each sample's name, by which the loader notices that files have moved."""
        shards = PackedStrings(self._shards).path_checksums()
        return super().name_checksums() + np.repeat(shards, np.diff(self._ends, prepend=0))

    def reads(self, index: int) -> list[Any]:
        """The bytes of the sample at this `index`, for the loader to read ahead."""
        return [] if index in self._lost else [self._part(index, self._spans[index].tolist())]

    def _image(self, path: str) -> str:
        return path  # which is a key, and no file

    def files(self) -> Iterator[str]:
        """The paths of the shards."""
        return iter(self._shards)

    def _key(self, index: int, key: str) -> str:
        return f"{self._shards[self._shard_of(index)]}:{key}"

    def _shard_of(self, index: int) -> int:
        return int(self._ends.searchsorted(index, "right"))

    def _part(self, index: int, spans: list[list[int]]) -> Part:
        """From the header of its first member, which shows whether the shard is still the same."""
        shard = self._shard_of(index)
        start, end = min(span[0] for span in spans) - BLOCK, max(span[0] + span[1] for span in spans)
        return Part(self._shards[shard], start, end, self._stamps[shard])

    def _read(self, index: int) -> list[bytes]:
        spans = self._spans[index].tolist()
        path, start, _, stamp = part = self._part(index, spans)
        with told_from_an_outage(path, self._shards):
            data, size, version = reads.read(part)
        if (
            (size, version) != stamp
            or start + len(data) != part.end
            or any(zlib.crc32(data[at - start - BLOCK : at - start]) != check for at, _, check in spans)
        ):
            raise FileChanged(
                f"{path} has changed since it was indexed, so offset {start} may hold another sample. "
                "Make the TarShards again, which scans it anew."
            )
        return [data[at - start : at - start + size] for at, size, _ in spans]


def _of_one_split(files: list[str]) -> list[str]:
    """Those of one folder or pattern. A number does not make another split: train0.tar goes with train1.tar."""
    if files[1:] and len(splits := {usual_name(name) for name in by_split(files) if is_split(name)}) > 1:
        raise ValueError(
            f"The shards in {folder_of(files)} are of the splits {sorted(splits)}. Choose one with a pattern such "
            'as "train-*.tar", or with sources.open(folder, split="train"). To mix them, pass a list of patterns.'
        )
    return files


def _loss(shard: str, cause: str) -> str:
    advice = "Check its name, or the range in the pattern." if cause == MISSING else "Copy or write the shard again."
    return f"{shard} {cause}. {advice}"


def _checked_fields(fields: Sequence[str] | Mapping[str, str]) -> dict[str, str]:
    if isinstance(fields, str):
        raise ValueError(f"fields must be a list of suffixes or a dict of names and suffixes, such as [{fields!r}].")
    named = fields if isinstance(fields, Mapping) else {suffix.lstrip("."): suffix for suffix in fields}
    if taken := sorted(named.keys() & {"image", "label", "path"}):
        raise ValueError(f"Samples have {taken[0]!r} already. Give it another name: fields={{'name': 'suffix'}}.")
    return {name: suffix.lstrip(".").lower() for name, suffix in named.items()}


def _image_suffixes(origin: str, listings: Sequence[Listing], image: str | None, others: list[str]) -> list[str]:
    """The suffixes that may be a sample's image, the best first. Refuses a wish that no sample meets."""
    usual = [suffix[1:] for suffix in IMAGE_SUFFIXES if suffix[1:] not in others]
    images = [image.lstrip(".").lower()] if image else usual
    if present := {suffix for listing in listings for suffix in listing.members}:
        have = f"The suffixes there, from each name's first dot, are {sorted(present)[:20]}."
        if present.isdisjoint(images):
            raise ValueError(f"{origin} has no {image or 'image'} members. {have} Choose one with image=.")
        if absent := [suffix for suffix in others if suffix not in present]:
            raise ValueError(f"{origin} has no .{absent[0]} members. {have} Correct fields=.")
    return images


def _unread(listings: Sequence[Listing], images: Sequence[str], others: Sequence[str]) -> list[str]:
    """The members that samples do not carry, such as a mask in .png beside an image in .jpg."""
    counts = Counter[str]()
    for listing in listings:
        image_offsets = _spans(listing, images)[:, 0]
        for suffix, rows in listing.members.items():
            if suffix not in others:
                counts[suffix] += int(np.sum(rows[:, 1] != image_offsets[rows[:, 0]]))
    return [f"shards: {count} .{suffix} members, which fields= reads" for suffix, count in (+counts).most_common(20)]


def _spans(listing: Listing, suffixes: Sequence[str]) -> NDArray[np.int64]:
    """For each sample, the member with the first of these suffixes that it has, or zeros."""
    spans = np.zeros((len(listing.keys), 3), np.int64)
    for suffix in reversed(suffixes):
        if (rows := listing.members.get(suffix)) is not None:
            spans[rows[:, 0]] = rows[:, 1:]
    return spans


def _parsed(data: bytes, suffix: str, path: str) -> object:
    kind = suffix.rpartition(".")[2]
    try:
        if kind == "json":
            return parse_json(decode_text(data, "surrogatepass"))
        return decode_text(data) if kind == "txt" else data
    except ValueError as error:
        raise AnnotationError(f"{path}: its .{suffix} cannot be parsed: {error}. Correct or remove it.") from None
