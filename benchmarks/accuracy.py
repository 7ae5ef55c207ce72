"""Compare runflat's pixels with those of torchvision on Pillow, for Resize(256) and CenterCrop(224).

    python benchmarks/accuracy.py [--data photos] [--model] [--json results.json]

It prints the mean absolute difference in levels (0 to 255), over all images and for the worst one. With `--model` it
also prints how often a pretrained classifier gives the same top class through both, which means little on generated
images. It needs torchvision, and for `--model` also timm, which downloads the weights.
"""

import argparse
import os
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageOps
from torchvision import transforms as reference

import report
from photos import add_data_option, generate
from runflat import DataLoader
from runflat import transforms as T
from runflat.sources import ImageFolder
from workloads.imagenet import MEAN, SIZE, STD

MODEL = "timm/resnet18.a1_in1k"
SHORT_SIDE = 256


def both_ways(
    folder: Path, our_last_steps: list[Any], their_last_steps: list[Any]
) -> Iterator[tuple[list[str], NDArray[Any], NDArray[Any]]]:
    """Yield each batch's paths, its images through runflat, and the same files through torchvision."""
    ours = [T.Decode(), T.Resize(SHORT_SIDE), T.CenterCrop(SIZE), *our_last_steps]
    theirs = reference.Compose(
        [_open_upright, reference.Resize(SHORT_SIDE), reference.CenterCrop(SIZE), *their_last_steps]
    )
    # A skipped file would flatter the result.
    with DataLoader(ImageFolder(folder), batch_size=32, transform=ours, on_error="raise") as loader:
        for batch in loader:
            paths = [str(path) for path in batch["path"]]
            yield paths, batch["image"], np.stack([np.asarray(theirs(path)) for path in paths])


def _open_upright(path: str) -> Image.Image:
    with Image.open(path) as image:
        return ImageOps.exif_transpose(image).convert("RGB")


def pixel_differences(folder: Path) -> dict[str, float]:
    differences: dict[str, float] = {}
    for paths, ours, theirs in both_ways(folder, [], []):
        means = np.abs(ours.astype(np.int16) - theirs).mean(axis=(1, 2, 3))
        differences.update(zip(paths, means.tolist(), strict=True))
    return differences


def same_top_class(folder: Path) -> list[bool]:
    """Each side normalises for itself, so that this covers the whole chain that a model would see."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    import timm

    model = timm.create_model(f"hf-hub:{MODEL}", pretrained=True).eval()
    our_steps = [T.Normalize(MEAN, STD), T.ToCHW()]
    their_steps = [reference.ToTensor(), reference.Normalize(MEAN, STD)]
    same: list[bool] = []
    with torch.inference_mode():
        for _, *sides in both_ways(folder, our_steps, their_steps):
            ours, theirs = (model(torch.from_numpy(images)).argmax(dim=1) for images in sides)
            same += (ours == theirs).tolist()
    return same


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add_data_option(parser)
    parser.add_argument("--model", action="store_true", help=f"also compare the top class of {MODEL}")
    report.add_json_option(parser)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        folder = options.data or generate(Path(scratch, "generated"))
        differences = pixel_differences(folder)
        mean, worst = statistics.mean(differences.values()), max(differences, key=differences.__getitem__)
        print(f"mean difference over {len(differences)} images: {mean:.3f} levels")
        print(f"worst image: {differences[worst]:.3f} levels, {worst}", flush=True)
        results = {"images": len(differences), "mean_levels": mean, "worst_levels": differences[worst], "worst": worst}
        if options.model:
            same = same_top_class(folder)
            results["same_top_class"] = statistics.mean(same)
            print(f"same top class from {MODEL}: {sum(same)} of {len(same)}, {results['same_top_class']:.1%}")
    report.write_json(options, results)


if __name__ == "__main__":
    main()
