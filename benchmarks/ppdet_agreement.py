"""Compares the batches of PaddleDetection 2.x configs in runflat and in PaddleDetection itself.

    python benchmarks/ppdet_agreement.py --python paddledet/bin/python --configs PaddleDetection/configs \
        --coco coco --voc VOCdevkit/VOC2007 [yolox/yolox_s_300e_coco.yml ...]

Evaluation readers must agree in keys, dtypes and shapes, in labels to 0.001, and in pixels to one level of 255.

Training readers run with batches of one, so that the samples are independent. They must agree in keys, dtypes and the
sides that never vary. Each figure of a sample (its size, its colours, its boxes' count, area and place, and the sum of
each other field) must pass a two-sample Kolmogorov-Smirnov test, at 1% over the number of the reader's figures.

Polygons are compared as the mask head converts them: PaddleDetection gives lists of numbers, and runflat arrays.

runflat follows the source of October 2024, and PyPI has 2.6. So that release is given the two changes
made since: RandomDistort uses Pillow, and Resize with keep_ratio rounds the sides before it takes the factors.

The exit status is 1 if any reader differs.
"""

import argparse
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import ks_2samp

import report
from isolation import in_own_process
from ppdet_probes import form, observe, observe_paddledet
from ppdet_readers import Batch, Reader, add_options, link_coco, list_voc, with_runflat

CONFIGS = (
    "faster_rcnn/faster_rcnn_r50_fpn_1x_coco.yml",
    "mask_rcnn/mask_rcnn_r50_fpn_1x_coco.yml",
    "yolov3/yolov3_darknet53_270e_coco.yml",
    "ppyolo/ppyolo_r50vd_dcn_1x_coco.yml",
    "ppyoloe/ppyoloe_plus_crn_s_80e_coco.yml",
    "picodet/picodet_s_320_coco_lcnet.yml",
    "picodet/picodet_s_416_coco_npu.yml",
    "yolox/yolox_s_300e_coco.yml",
    "ssd/ssd_vgg16_300_240e_voc.yml",
    "ssd/ssd_mobilenet_v1_300_120e_voc.yml",
    "retinanet/retinanet_r50_fpn_2x_coco.yml",
)
# Each change of RandomDistort alone, by a fixed amount, so that it can be held against Pillow pixel by pixel.
AMOUNTS = {"brightness": 1.3, "contrast": 1.4, "saturation": 0.6, "hue": 11.5}
# Other operators of training, with nothing left to chance. The labels that each chain loads, and the chain.
FIXED = {
    "targets": (
        "gt_bbox, gt_class, is_crowd",
        """RandomFlip: {prob: 1.0}, Resize: {target_size: [416, 416], keep_ratio: false, interp: 4}, NormalizeBox: {},
        PadBox: {}, BboxXYXY2XYWH: {}, Permute: {}""",
        """Gt2YoloTarget: {anchors: [[16, 30], [33, 23], [62, 45], [59, 119], [156, 198], [373, 326]],
        anchor_masks: [[3, 4, 5], [0, 1, 2]], downsample_ratios: [32, 8], iou_thresh: 0.25}""",
    ),
    "pads": (
        "gt_bbox, gt_class, is_crowd",
        "PadResize: {target_size: [320, 416]}, Pad: {size: [448, 480], pad_mode: 1}, Permute: {}",
        "PadGT: {}",
    ),
    "masks": (
        "gt_bbox, gt_class, gt_poly",
        "Poly2Mask: {del_poly: true}, Resize: {target_size: [300, 500], keep_ratio: true, interp: 3}, Permute: {}",
        "PadBatch: {pad_to_stride: 32}",
    ),
}
EVALUATING = """\
num_classes: 80
EvalDataset: {name: COCODataSet, dataset_dir: dataset/coco, image_dir: val2017,
              anno_path: annotations/instances_val2017.json, data_fields: [image, %s]}
EvalReader: {sample_transforms: [Decode: {}, %s], batch_transforms: [%s], batch_size: %d, collate_batch: false}
"""
NOT_COMPARED = "curr_iter", "curr_epoch"  # the first depends on the workers, and 2.6 lacks the second
LEVEL, LABEL_SLACK, ALPHA = 1.001, 0.001, 0.01

Finding = tuple[str, list[str]]  # the figures, and what differs


def evaluation(ours: list[Batch], theirs: list[Batch], chain: dict[str, Any]) -> Finding:
    scaling = chain.get("NormalizeImage", {"norm_type": "none"})
    std = 1 if scaling.get("norm_type") == "none" else np.reshape(scaling.get("std", (0.229, 0.224, 0.225)), (3, 1, 1))
    level = std * (255 if "NormalizeImage" in chain and scaling.get("is_scale", True) else 1)
    worst, means, labels = 0.0, [], {}
    for our, their in zip(ours, theirs, strict=True):
        if problems := list(unlike(form(our), form(their))):
            return "", problems
        gaps = np.abs(our["image"] - their["image"]) * level
        worst, means = max(worst, gaps.max()), [*means, gaps.mean()]
        for key in our.keys() - {"image", *NOT_COMPARED}:
            labels[key] = max(labels.get(key, 0), largest_gap(our[key], their[key]))
    problems = [f"{key} by {gap:.3g}" for key, gap in labels.items() if gap > LABEL_SLACK]
    figures = f"levels: {worst:.2f} at most, {np.mean(means):.2f} on average; labels: {max(labels.values()):.1g}"
    return figures, problems + ["pixels"] * bool(worst > LEVEL)


def training(ours: list[Any], theirs: list[Any], chain: dict[str, Any]) -> Finding:
    if problems := list(unlike(*(common_form([shape for shape, _ in side]) for side in (ours, theirs)))):
        return "", problems
    ours, theirs = ([with_boxes(each, "BboxXYXY2XYWH" in chain) for _, each in side] for side in (ours, theirs))
    chances = {
        name: ks_2samp([each[name] for each in ours], [each[name] for each in theirs], method="asymp").pvalue
        for name in ours[0]
    }
    lowest = min(chances, key=chances.get)
    problems = [f"{name} (p = {chance:.1g})" for name, chance in chances.items() if chance < ALPHA / len(chances)]
    return f"{len(chances)} figures; lowest p: {chances[lowest]:.2g}, of {lowest}", problems


def with_boxes(figures: Batch, as_centres: bool) -> dict[str, float]:
    boxes = figures.pop("boxes").astype(float)
    sides = boxes[:, 2:] if as_centres else boxes[:, 2:] - boxes[:, :2]
    centres = boxes[:, :2] if as_centres else boxes[:, :2] + sides / 2
    x, y, area = np.column_stack([centres, sides.prod(1)]).sum(0) / max(len(boxes), 1)
    return figures | {"box count": len(boxes), "box area": area, "box x": x, "box y": y}


def unlike(ours: Batch, theirs: Batch) -> Iterator[str]:
    for key in sorted(ours.keys() | theirs.keys()):
        if ours.get(key) != theirs.get(key) and (key not in NOT_COMPARED or (key in ours and key in theirs)):
            yield f"{key} is {ours.get(key)}, not {theirs.get(key)}"


def common_form(forms: list[Any]) -> Any:
    """The dtypes that occur, and None for a side that varies."""
    if isinstance(forms[0], dict):
        return {key: common_form([each[key] for each in forms]) for key in forms[0]}
    if isinstance(forms[0], list):
        return [common_form([item for each in forms for item in each])]
    dtypes, shapes = zip(*forms, strict=True)
    return sorted(set(dtypes)), [sides[0] if len(set(sides)) == 1 else None for sides in zip(*shapes, strict=True)]


def largest_gap(ours: Any, theirs: Any) -> float:
    if isinstance(ours, list):
        return max(map(largest_gap, ours, theirs), default=0)
    return float(np.abs(ours.astype(float) - theirs).max(initial=0))


def fixed_configs(folder: Path) -> Iterator[Path]:
    chains = {name: (*chain, 4) for name, chain in FIXED.items()}
    for name, amount in AMOUNTS.items():
        triples = {each: [1, 1, 1] for each in AMOUNTS} | {name: [amount, amount, 0]}
        chains[name] = "", f"RandomDistort: {triples}, Permute: {{}}", "", 1
    for name, chain in chains.items():
        (path := folder / f"{name}.yml").write_text(EVALUATING % chain)
        yield path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help="in --configs, FIXED or AMOUNTS; default: those, and CONFIGS")
    add_options(parser)
    parser.add_argument("--voc", type=Path, required=True, help="the folder of JPEGImages and Annotations")
    parser.add_argument("--images", type=int, default=16, help="to evaluate, or 0; default: %(default)s")
    parser.add_argument("--samples", type=int, default=300, help="to train on, or 0; default: %(default)s")
    parser.add_argument("--unchanged", action="store_true", help="keep the RandomDistort and Resize of 2.6")
    report.add_json_option(parser)
    options = parser.parse_args()
    results = {}
    with tempfile.TemporaryDirectory() as scratch:
        link_coco(options.coco, Path(scratch))
        list_voc(options.voc, Path(scratch))
        fixed = {path.stem: path for path in fixed_configs(Path(scratch))}
        for name in options.names or (*CONFIGS, *fixed):
            config = fixed.get(name) or Path(options.configs, name)
            reader = Reader(config, "Eval", Path(scratch), updated=not options.unchanged)
            arguments = reader, options.images, 0 if name in fixed else options.samples
            theirs, chains = in_own_process(observe_paddledet, *arguments, python=options.python)
            ours = in_own_process(observe, with_runflat, *arguments)
            for mode, compare in (("Eval", evaluation), ("Train", training)):
                if ours[mode]:
                    figures, problems = compare(ours[mode], theirs[mode], chains[mode])
                    results[f"{config.stem}, {mode}"] = figures, problems
                    verdict = f"DIFFERS in {'; '.join(problems)}" if problems else "agrees"
                    print(f"{config.stem}, {mode}Reader: {verdict}. {figures}", flush=True)
    report.write_json(options, results)
    sys.exit(any(problems for _, problems in results.values()))


if __name__ == "__main__":
    main()
