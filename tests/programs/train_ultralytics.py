"""Ultralytics' YOLO. Arguments: the index of an image that cannot be decoded, and the number of workers."""

import sys
from pathlib import Path

from PIL import Image
from ultralytics import YOLO


def write_split(split, count, bad=None):
    for folder in ("images", "labels"):
        Path("data", folder, split).mkdir(parents=True)
    for index in range(count):
        Path(f"data/labels/{split}/{index:02}.txt").write_text("0 0.5 0.5 0.5 0.5\n")
        path = Path(f"data/images/{split}/{index:02}.jpg")
        Image.new("RGB", (64, 64), (index * 16, 0, 0)).save(path)
        if index == bad:  # a wrong Huffman table, which Ultralytics' scan of the files does not notice
            path.write_bytes(path.read_bytes().replace(b"\xff\xc4\x00\x1f\x00", b"\xff\xc4\x00\x1f\x0f"))


def main():
    write_split("train", 16, bad=int(sys.argv[1]))
    write_split("val", 4)
    Path("data/data.yaml").write_text("train: images/train\nval: images/val\nnames: [square]\n")
    model, steps = YOLO("yolo11n.yaml"), []
    model.add_callback("on_train_batch_end", lambda trainer: steps.append(trainer.epoch))
    # On a CPU it turns its workers off, whatever `train` is given.
    model.add_callback("on_pretrain_routine_start", lambda trainer: setattr(trainer.args, "workers", int(sys.argv[2])))
    # The second epoch has no mosaic, for which Ultralytics changes the dataset and resets the loader.
    model.train(
        data="data/data.yaml",
        project=str(Path("runs").absolute()),  # by default it is in the git repository that holds the environment
        epochs=2,
        close_mosaic=1,
        batch=4,
        imgsz=64,
        device="cpu",
        amp=False,
        plots=False,
    )
    for epoch in range(2):
        print(f"trained epoch {epoch} in {steps.count(epoch)} steps")


if __name__ == "__main__":
    main()
