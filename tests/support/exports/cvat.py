"""CVAT, with images saved. A task has the one subset "default", and a project those that its tasks were put in."""

import json
from functools import partial
from itertools import starmap

import numpy as np
from pictures import encoded

from .scene import (
    CLASSES,
    HEIGHT,
    KEYPOINTS,
    SCENE,
    SORTED,
    WIDTH,
    Export,
    bndbox,
    by_split,
    coco,
    elements,
    joined,
    lines,
    relative,
    xml,
    yolo_rows,
)

TASK = {"default": SCENE}
YOLO_TASK = {"train": SCENE}  # its YOLO formats rename the subset
PROJECT = by_split(["Train", "Validation", "Test"])
COLOURS = {"owl": (250, 50, 83), "fox": (51, 221, 255), "hare": (61, 245, 61)}
BLACK = (0, 0, 0)


def each(subsets):
    return [(subset, picture) for subset, pictures in subsets.items() for picture in pictures]


def images(subsets, path="images/{subset}/{stem}.jpg"):
    return {path.format(subset=subset, stem=picture.stem): picture.data for subset, picture in each(subsets)}


def masks(subsets, path, content):
    """An image with no objects gets no mask."""
    return {path.format(subset=subset, stem=p.stem): content(p) for subset, p in each(subsets) if p.things}


def colour_mask(picture):
    return encoded(picture.mask(COLOURS, BLACK))


def box_corners(thing):
    return {name: f"{number:.2f}" for name, number in zip(("xtl", "ytl", "xbr", "ybr"), thing.xyxy, strict=True)}


def shapes(picture, kind):
    if kind == "tag":
        return [xml("tag", "\n", label=thing.name, source="manual") for thing in picture.things[:1]]
    geometry = {
        "box": box_corners,
        "polygon": lambda thing: {"points": ";".join(f"{x:.2f},{y:.2f}" for x, y in thing.outline)},
    }[kind]
    return [
        xml(kind, "\n", label=t.name, source="manual", occluded=0, **geometry(t), z_order=0) for t in picture.things
    ]


def annotations_xml(owner, details, body):
    labels = "".join(
        xml("label", elements(name=name, color="#" + bytes(colour).hex(), type="any", attributes="\n"))
        for name, colour in COLOURS.items()
    )
    meta = xml(owner, elements(id=1, name="animals", **details, labels=labels)) + elements(dumped="2024-05-01")
    content = xml("annotations", elements(version="1.1", meta=meta), lines(body))
    return {"annotations.xml": '<?xml version="1.0" encoding="utf-8"?>\n' + content}


def task_for_images(kind):
    body = [xml("image", *shapes(p, kind), id=i, name=p.file, width=WIDTH, height=HEIGHT) for i, p in enumerate(SCENE)]
    details = {"size": len(SCENE), "mode": "annotation", "subset": "default"}
    return images(TASK, "images/{stem}.jpg") | annotations_xml("task", details, body)


def project_for_images():
    """The names in the file lack the subset's folder."""
    tasks, body = [], []
    for task, (subset, pictures) in enumerate(PROJECT.items(), 1):
        tasks.append(xml("task", elements(id=task, name=f"part {task}", size=len(pictures), subset=subset)))
        for picture in pictures:
            where = {"id": len(body), "name": picture.file, "subset": subset, "task_id": task}
            body.append(xml("image", *shapes(picture, "box"), **where, width=WIDTH, height=HEIGHT))
    return images(PROJECT) | annotations_xml("project", {"tasks": lines(tasks), "subsets": "\n".join(PROJECT)}, body)


def for_video():
    """Each object is a track that is outside from the next frame on."""
    tracks = []
    for frame, picture in enumerate(SCENE):
        for thing in picture.things:
            ends = range(min(2, len(SCENE) - frame))
            boxes = (xml("box", frame=frame + n, keyframe=1, outside=n, occluded=0, **box_corners(thing)) for n in ends)
            tracks.append(xml("track", *boxes, id=len(tracks), label=thing.name, source="manual"))
    details = {"size": len(SCENE), "mode": "interpolation", "original_size": elements(width=WIDTH, height=HEIGHT)}
    frames = {f"images/frame_{frame:06}.png": encoded(picture.pixels) for frame, picture in enumerate(SCENE)}
    return frames | annotations_xml("task", details, tracks)


def coco_json(subsets, kind):
    ids = {name: number for number, name in enumerate(CLASSES, 1)}
    skeleton = {"keypoints": KEYPOINTS, "skeleton": [[1, 3], [2, 3]]} if kind == "pose" else {}
    head = {
        "licenses": [{"name": "", "id": 0, "url": ""}],
        "info": dict.fromkeys(("contributor", "date_created", "description", "url", "version", "year"), ""),
        "categories": [{"id": number, "name": name, "supercategory": "", **skeleton} for name, number in ids.items()],
    }
    attributes = {"occluded": False} | ({"rotation": 0.0} if kind == "detect" else {})
    prefix = "person_keypoints" if kind == "pose" else "instances"
    return images(subsets) | {
        f"annotations/{prefix}_{subset}.json": json.dumps(
            head | coco(pictures, lambda picture: picture.file, ids, kind, 1, attributes=attributes)
        )
        for subset, pictures in subsets.items()
    }


def voc_common(subsets, folder, colours):
    labelmap = lines(["# label:color_rgb:parts:actions", *(f"{n}:{joined(c, ',')}::" for n, c in colours.items())])
    lists = {f"ImageSets/{folder}/{subset}.txt": lines(p.stem for p in ps) for subset, ps in subsets.items()}
    return images(subsets, "JPEGImages/{stem}.jpg") | lists | {"labelmap.txt": labelmap}


def voc(subsets):
    def voc_object(thing):
        rotation = xml("attributes", xml("attribute", elements(name="rotation", value=0.0)))
        box = bndbox(thing._replace(x=float(thing.x), y=float(thing.y)))
        return xml("object", elements(name=thing.name, truncated=0, occluded=0, difficult=0), box, rotation)

    source = elements(database="Unknown", annotation="Unknown", image="Unknown")
    size = elements(width=WIDTH, height=HEIGHT, depth="")
    files = voc_common(subsets, "Main", dict.fromkeys(["background", *CLASSES], ()))
    for subset, picture in each(subsets):
        head = elements(folder="", filename=picture.file, source=source, size=size, segmented=0)
        files[f"Annotations/{picture.stem}.xml"] = xml("annotation", head, *map(voc_object, picture.things))
        if not picture.things:  # it is in the lists of the other tasks too, alone
            files |= {f"ImageSets/{t}/{subset}.txt": f"{picture.stem}\n" for t in ("Action", "Layout", "Segmentation")}
    return files


def segmentation_mask(subsets):
    """The labels are sorted by name, so the background need not be the first."""

    def instances(picture):
        colours = zip(picture.things, [(128, 0, 0), (0, 128, 0)], strict=False)
        return encoded(sum(picture._replace(things=[t]).mask({t.name: colour}, BLACK) for t, colour in colours))

    by_class = masks(subsets, "SegmentationClass/{stem}.png", colour_mask)
    colours = dict(sorted((COLOURS | {"ant": (170, 240, 209), "background": BLACK}).items()))
    by_object = masks(subsets, "SegmentationObject/{stem}.png", instances)
    return voc_common(subsets, "Segmentation", colours) | by_class | by_object


def yolo_files(subsets, image_folder, label_folder, kind):
    """The lists' paths start with "data/", a folder that the export does not have."""
    files = images(subsets, image_folder + "/{stem}.jpg")
    for subset, pictures in subsets.items():
        files[f"{subset}.txt"] = lines(f"data/{image_folder.format(subset=subset)}/{p.file}" for p in pictures)
        for p in pictures:
            files[f"{label_folder.format(subset=subset)}/{p.stem}.txt"] = lines(yolo_rows(p, CLASSES, kind, ".6f"))
    return files


def darknet(subsets):
    lists = (f"{subset} = data/{subset}.txt" for subset in subsets)
    data = lines([f"classes = {len(CLASSES)}", *lists, "names = data/obj.names", "backup = backup/"])
    files = yolo_files(subsets, "obj_{subset}_data", "obj_{subset}_data", "detect")
    return files | {"obj.data": data, "obj.names": lines(CLASSES)}


def ultralytics(subsets, kind):
    """The YAML's keys are the subsets' names, and an image with no objects gets no label file."""
    entries = [
        *(f"{subset}: {subset}.txt\n" for subset in subsets),
        *(["kpt_shape:\n- 3\n- 3\n"] if kind == "pose" else []),
        "names:\n" + lines(f"  {number}: {name}" for number, name in enumerate(CLASSES)),
        "path: .\n",
    ]
    files = yolo_files(subsets, "images/{subset}", "labels/{subset}", kind)
    return {name: data for name, data in files.items() if data} | {"data.yaml": "".join(sorted(entries))}


def in_class_folder(picture):
    return f"{picture.label if picture.things else 'no_label'}/{picture.file}"


def ultralytics_classification(subsets):
    files = {f"{subset}/{in_class_folder(picture)}": picture.data for subset, picture in each(subsets)}
    for subset, pictures in subsets.items():
        index = {p.stem: {"labels": [t.name for t in p.things[:1]], "path": in_class_folder(p)} for p in pictures}
        files[f"{subset}/labels.json"] = json.dumps(index)
    return files


def imagenet():
    return {in_class_folder(picture): picture.data for picture in SCENE}


def label_colors(has_background):
    """The background has a line only where the task has a label of that name. It is black, and id 0, either way."""
    colours = ({"background": BLACK} if has_background else {}) | COLOURS
    return {"label_colors.txt": lines(joined([*colour, name]) for name, colour in sorted(colours.items()))}


def camvid(subsets, has_background):
    def row(subset, picture):
        return f"/{subset}/{picture.file} " + (f"{subset}annot/{picture.stem}.png" if picture.things else "")

    lists = {f"{subset}.txt": lines(row(subset, p) for p in pictures) for subset, pictures in subsets.items()}
    files = images(subsets, "{subset}/{stem}.jpg") | masks(subsets, "{subset}annot/{stem}.png", colour_mask)
    return files | lists | label_colors(has_background)


def cityscapes(subsets, has_background):
    def instances(picture):
        ids = np.zeros((HEIGHT, WIDTH), np.uint16)
        for number, thing in enumerate(picture.things, 1):
            inside = picture._replace(things=[thing]).mask({thing.name: 1}) > 0
            ids[inside] = 1000 * (SORTED.index(thing.name) + 1) + number
        return encoded(ids)

    files = images(subsets, "imgsFine/leftImg8bit/{subset}/{stem}_leftImg8bit.jpg") | label_colors(has_background)
    for ending, content in {
        "color": colour_mask,
        "labelIds": lambda p: p.id_mask(SORTED),
        "instanceIds": instances,
    }.items():
        files |= masks(subsets, "gtFine/{subset}/{stem}_gtFine_" + ending + ".png", content)
    return files


def labelme():
    """Its root is <annotation> with <object> children, as VOC's is."""

    def labelme_object(number, thing):
        left, top, right, bottom = thing.xyxy
        corners = [(left, top), (right, top), (right, bottom), (left, bottom)]
        polygon = "".join(xml("pt", elements(x=f"{x:.2f}", y=f"{y:.2f}")) for x, y in corners) + elements(username="")
        head = elements(name=thing.name, deleted=0, verified=0, occluded="no", date="", id=number)
        parts = elements(hasparts="", ispartof="")
        return xml("object", head, elements(parts=parts, type="bounding_box", polygon=polygon, attributes=""))

    source, size = elements(sourceImage="", sourceAnnotation="Datumaro"), elements(nrows=HEIGHT, ncols=WIDTH)
    files = images(TASK, "{subset}/{stem}.jpg")
    for picture in SCENE:
        head = elements(filename=picture.file, folder="", source=source, imagesize=size)
        files[f"default/{picture.stem}.xml"] = xml(
            "annotation", head, *starmap(labelme_object, enumerate(picture.things))
        )
    return files


def datumaro():
    def item(frame, picture):
        boxes = [{"id": 0, "type": "bbox", "label_id": CLASSES.index(t.name), "bbox": t.xywh} for t in picture.things]
        image = {"path": picture.file, "size": [HEIGHT, WIDTH]}
        return {"id": picture.stem, "annotations": boxes, "attr": {"frame": frame}, "image": image}

    categories = {"label": {"labels": [{"name": name, "parent": "", "attributes": []} for name in CLASSES]}}
    content = {"info": {}, "categories": categories, "items": [item(*pair) for pair in enumerate(SCENE)]}
    return images(TASK) | {"annotations/default.json": json.dumps(content)}


def kitti():
    def rows(picture):
        return lines(joined([t.name, 0.0, 0, -1, *map(float, t.xyxy), *[-1] * 7, 1.0]) for t in picture.things)

    labels = masks(TASK, "{subset}/label_2/{stem}.txt", rows)
    return images(TASK, "{subset}/image_2/{stem}.jpg") | labels | label_colors(has_background=True)


def open_images():
    def row(picture, thing):
        left, top, right, bottom = relative([thing.xyxy[:2], thing.xyxy[2:]])
        return joined([picture.stem, "", thing.name, 1, left, right, top, bottom, 0, -1, -1, -1, -1], ",")

    titles = (
        "ImageID,Source,LabelName,Confidence,XMin,XMax,YMin,YMax,IsOccluded,IsTruncated,IsGroupOf,IsDepiction,IsInside"
    )
    annotations = {
        "bbox_labels_600_hierarchy.json": json.dumps({"LabelName": "/m/0", "Subcategory": []}),
        "class-descriptions.csv": lines(f"{name},{name}" for name in CLASSES),
        "default-annotations-bbox.csv": lines([titles, *(row(p, thing) for p in SCENE for thing in p.things)]),
        "default-images-with-rotation.csv": lines(["ImageID,Subset,Rotation", *(f"{p.stem},default," for p in SCENE)]),
        "images.meta": "# <image name> <height> <width>\n\n" + lines(f"{p.stem} {HEIGHT} {WIDTH}" for p in SCENE),
    }
    return images(TASK) | {f"annotations/{name}": data for name, data in annotations.items()}


def of_task(build, task, *arguments, **options):
    return Export(partial(build, *arguments), task, has_splits=False, **options)


def of_project(build, task, *arguments, **options):
    return Export(partial(build, PROJECT, *arguments), task, **options)


EXPORTS = {
    "CVAT for images, boxes": of_task(task_for_images, "boxes", "box"),
    "CVAT for images, polygons": of_task(task_for_images, "instances", "polygon"),
    "CVAT for images, tags": of_task(task_for_images, "label", "tag", background="unmarked"),
    "CVAT for images, project": Export(project_for_images, "boxes"),
    "CVAT for video": of_task(for_video, "boxes"),
    "COCO": of_task(coco_json, "boxes", TASK, "detect"),
    "COCO, project with polygons": of_project(coco_json, "instances", "segment"),
    "COCO Keypoints": of_task(coco_json, "keypoints", TASK, "pose"),
    "PASCAL VOC": of_task(voc, "boxes", TASK),
    "PASCAL VOC, project": of_project(voc, "boxes"),
    "Segmentation mask": of_task(segmentation_mask, "mask", TASK),
    "Segmentation mask, project": of_project(segmentation_mask, "mask"),
    "YOLO 1.1": of_task(darknet, "boxes", YOLO_TASK),
    "YOLO 1.1, project": of_project(darknet, "boxes"),
    "Ultralytics YOLO Detection": of_task(ultralytics, "boxes", YOLO_TASK, "detect"),
    "Ultralytics YOLO Detection, project": of_project(ultralytics, "boxes", "detect"),
    "Ultralytics YOLO Segmentation": of_task(ultralytics, "boxes", YOLO_TASK, "segment"),
    "Ultralytics YOLO Oriented Bounding Boxes": of_task(ultralytics, "boxes", YOLO_TASK, "obb"),
    "Ultralytics YOLO Pose": of_task(ultralytics, "keypoints", YOLO_TASK, "pose"),
    "Ultralytics YOLO Classification": of_project(ultralytics_classification, "label", background="unmarked"),
    "ImageNet": of_task(imagenet, "label", background="unmarked"),
    "CamVid": of_task(camvid, "mask", TASK, False, background="unmarked"),
    "CamVid, project with a background label": of_project(camvid, "mask", True, background="unmarked"),
    "Cityscapes": of_task(cityscapes, "mask", TASK, False, background="unmarked"),
    "Cityscapes, project with a background label": of_project(cityscapes, "mask", True, background="unmarked"),
    "LabelMe 3.0": of_task(labelme, "boxes"),
    "Datumaro": of_task(datumaro, "boxes"),
    "KITTI": of_task(kitti, "boxes"),
    "Open Images": of_task(open_images, "boxes"),
}
