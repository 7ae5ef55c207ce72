"""One small scene in the layouts that annotation tools export, each with what the tool means by it."""

from . import cvat, label_studio, others, roboflow, ultralytics

EXPORTS = {
    (tool, name): export
    for tool, exports in {
        "Roboflow": roboflow.EXPORTS,
        "CVAT": cvat.EXPORTS,
        "Label Studio": label_studio.EXPORTS,
        "Ultralytics": ultralytics.EXPORTS,
        "LabelMe": others.LABELME,
        "Hugging Face": others.HUGGING_FACE,
    }.items()
    for name, export in exports.items()
}
