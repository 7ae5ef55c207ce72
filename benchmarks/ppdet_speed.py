"""The training readers of three PaddleDetection 2.x configs, in runflat and in PaddleDetection itself.

    python benchmarks/ppdet_speed.py --python paddledet/bin/python --configs PaddleDetection/configs --coco coco

The readers take turns, each in a fresh process, with two workers and all else as the config says. Both give Paddle's
tensors. Timing starts after the first batches, and each file is read once.
A figure is the median of the rounds, with the lowest and highest in brackets.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import report
from isolation import in_own_process
from ppdet_probes import speed
from ppdet_readers import Reader, add_options, copy_coco, with_paddledet, with_runflat

CONFIGS = {
    "PP-YOLOE+": "ppyoloe/ppyoloe_plus_crn_s_80e_coco.yml",
    "Faster R-CNN": "faster_rcnn/faster_rcnn_r50_fpn_1x_coco.yml",
    "YOLOv3": "yolov3/yolov3_darknet53_270e_coco.yml",
}
LABELS = {"samples_per_s": ("samples/s", ",.0f"), "cpu_ms": ("CPU ms a sample", ".1f")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add_options(parser)
    parser.add_argument("--images", type=int, default=4000, help="in an epoch; default: %(default)s")
    parser.add_argument("--seconds", type=float, default=5, help="of each timing; default: %(default)s")
    parser.add_argument("--rounds", type=int, default=3, help="default: %(default)s")
    parser.add_argument("--output", default="paddle", help="runflat's kind of batches; default: %(default)s")
    report.add_json_option(parser)
    options = parser.parse_args()
    sides = {"runflat": (with_runflat, sys.executable), "paddledet": (with_paddledet, options.python)}
    results = {}
    with tempfile.TemporaryDirectory() as scratch:
        copy_coco(options.coco, Path(scratch), options.images)
        for model, config in CONFIGS.items():
            reader = Reader(Path(options.configs, config), "Train", Path(scratch), workers=2, output=options.output)
            rounds = [
                {
                    name: in_own_process(speed, build, reader, options.seconds, python=python)
                    for name, (build, python) in sides.items()
                }
                for _ in range(options.rounds)
            ]
            results[model] = figures = {name: report.summarise([each[name] for each in rounds]) for name in sides}
            ratio = figures["runflat"]["samples_per_s"].median / figures["paddledet"]["samples_per_s"].median
            print(f"\n{model}: {ratio:.1f} times the speed\n{report.figure_table(figures, LABELS)}", flush=True)
    report.write_json(options, results)


if __name__ == "__main__":
    main()
