"""The files of LabelMe and CVAT, for images that are 64 wide and 48 high."""

import base64
import io
import json

from PIL import Image


def labelme_shape(kind="rectangle", points=((1, 2), (11, 22)), label="cat", **more):
    return {"label": label, "points": points, "group_id": None, "shape_type": kind, "flags": {}} | more


def labelme_json(*shapes, **changes):
    content = {"version": "5.5.0", "flags": {}, "shapes": shapes, "imagePath": "a.png", "imageData": None}
    return json.dumps(content | {"imageHeight": 48, "imageWidth": 64} | changes, indent=1)


def base64_png(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return base64.b64encode(file.getvalue()).decode()


def cvat_shape(kind="box", label="cat", inside="", **attributes):
    if kind == "box":
        attributes = {"xtl": 1, "ytl": 2, "xbr": 11, "ybr": 22} | attributes
    written = " ".join(f'{name}="{value}"' for name, value in attributes.items())
    return f'<{kind} label="{label}" {written}>{inside}</{kind}>\n'


def cvat_image(*shapes, name="a.png", more=""):
    return f'<image id="0" name="{name}" width="64" height="48" {more}>\n{"".join(shapes)}</image>\n'


def cvat_xml(*images, labels=("dog", "cat"), points=()):
    names = [f"<name>{name}</name>" for name in labels] + [f"<name>{x}</name><parent>cat</parent>" for x in points]
    meta = f"<meta><task><labels>{''.join(f'<label>{name}</label>' for name in names)}</labels></task></meta>"
    return f'<?xml version="1.0" encoding="utf-8"?>\n<annotations>\n{meta}\n{"".join(images)}</annotations>\n'
