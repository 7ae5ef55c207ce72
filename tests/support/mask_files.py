"""Masks of upright stripes, one for each value, of the size of the images in `annotated`."""

import io

import numpy as np
from PIL import Image

from runflat import transforms as T

BLACK, RED, GREEN = (0, 0, 0), (128, 0, 0), (0, 128, 0)


def stripes(*values, dtype=np.uint8):
    return np.array(values, dtype)[np.tile(np.arange(64) * len(values) // 64, (48, 1))]


def saved(image, format="PNG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def mask(*values, dtype=np.uint8):
    return saved(Image.fromarray(stripes(*values, dtype=dtype)))


def palette_mask(colours, *indices):
    image = Image.fromarray(stripes(*indices))
    image.putpalette(np.array(colours, np.uint8).tobytes())
    return saved(image)


def decoded_ids(sample):
    """The ids from left to right, each once, or the message of the AnnotationError."""
    try:
        ids = T.Decode()(sample)["mask"]
    except T.AnnotationError as error:
        return str(error)
    assert ids.shape == (48, 64)
    assert (ids == ids[0]).all()
    return list(dict.fromkeys(ids[0].tolist()))


def ids_of(source):
    return [decoded_ids(source[index]) for index in range(len(source))]
