from collections import Counter
from collections.abc import Sequence

from runflat.log import logger
from runflat.sources import paths
from runflat.storage.urls import redacted
from runflat.transforms.errors import AnnotationError

# The counts that are worth a line in the log.
_LOSSES = {
    "broken": "samples with broken annotations, which will be quarantined",
    "dropped_boxes": "boxes with no area dropped",
    "duplicates": "repeated rows dropped",
    "other_classes": "objects left out, as they are not in classes",
    "crowds": "crowds left out",
    "unannotated": "images left out, as they have no annotation file",
    "missing_label_files": "images with no label file taken for background",
    "title_lines": "lines taken for a title or header",
}
_PROBES = 32


class Draft:
    """The samples that a reader has found so far, and what was wrong."""

    def __init__(self, origin: str, root: str) -> None:
        self.origin = origin  # the file or folder that is being read
        self.root = root
        self.images: list[str] = []  # absolute, or from the root
        self.errors: dict[int, str] = {}
        self.problems: list[str] = []
        self.counts = Counter[str]()
        self.files: list[str] = []  # all but images and masks that were read: absolute, or from the root
        self.unread: list[str] = []  # what those hold and the samples do not, such as "t.csv: the column 'age'"

    def add(self, image: str) -> int:
        """Returns the new sample's index. Where there is no image, give the file and line."""
        self.images.append(image)
        return len(self.images) - 1

    def fail(self, sample: int, place: str, cause: object, advice: str = "Correct or remove it.") -> None:
        self.errors.setdefault(sample, redacted(f"{place}: {str(cause).rstrip('.')}. {advice}"))

    def probes(self) -> list[int]:
        """A few sound samples from all over the draft, since there may be millions."""
        tried = range(0, len(self.images), len(self.images) // _PROBES + 1)
        return [sample for sample in tried if sample not in self.errors]

    def look_for_images(self, advice: str) -> None:
        """Refuse a list whose paths lead nowhere."""
        files = [paths.join(self.root, self.images[sample]) for sample in self.probes()]
        if files and not any(map(paths.is_file, files)):
            if refusal := paths.refusal(files[0]):
                raise FileNotFoundError(f"{self.origin} names images that are not read. {refusal}")
            raise FileNotFoundError(f"{self.origin} names images that do not exist, such as {files[0]!r}. {advice}")

    def conclude(self) -> None:
        """Raise if nothing can be used, and otherwise log what was lost."""
        self.problems = list(map(redacted, self.problems))
        if not self.images:
            raise ValueError(f"{self.origin} has no samples. {' '.join(self.problems[:1]) or 'Check the path.'}")
        if len(self.errors) == len(self.images):
            raise AnnotationError(f"No sample of {self.origin} can be used. The first: {self.errors[0]}")
        self.counts["broken"] = len(self.errors)
        if losses := [f"{self.counts[name]} {words}" for name, words in _LOSSES.items() if self.counts[name]]:
            logger.warning("runflat: %s: %s.", self.origin, "; ".join(losses))
        log_problems(self.problems)


def log_problems(problems: Sequence[str]) -> None:
    if problems:
        more = f" ({len(problems) - 1} more in the source's .problems)" if problems[1:] else ""
        logger.warning("runflat: %s%s", problems[0], more)
