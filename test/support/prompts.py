"""An OWL-ViT that knows three colours, and the vectors of their names in a cache."""

import hashlib
import io

import numpy as np

from support.heads import FLOAT, Colours
from support.models import NAMES, UNIT, scene
from trt_infer_ros.models.heads.owlvit import BOXES, CHANNELS, EMBEDDING, FEATURES
from trt_infer_ros.models.prompts import EXAMPLE_PROMPTS, vectors_path

PLACES = {"red": (8, 8, 40, 40), "green": (60, 10, 100, 50), "blue": (110, 40, 150, 90)}
PICTURE = scene(160, 96, **PLACES)
PATCHES = 7


def colour_owl(folder):
    """The options for a model in which a colour's patch scores 0.99 for its name, else 0.01."""
    net = Colours()
    embeddings = net.op("Mul", net.present, 3 * np.eye(3, CHANNELS))
    shift_and_scale = np.pad([-0.5, 9.0], (EMBEDDING, 0))
    net.op("Add", net.rows(PATCHES, embeddings), shift_and_scale, output=FEATURES)
    net.rows(PATCHES, net.fractions, output=BOXES)
    outputs = {FEATURES: (FLOAT, PATCHES, CHANNELS), BOXES: (FLOAT, PATCHES, 4)}
    teach(folder, *EXAMPLE_PROMPTS)
    return {"model": str(net.save(folder / "owl.onnx", outputs)), "cache_dir": str(folder), **UNIT}


def teach(cache, *prompts):
    """Caches these prompts, as if the text half had read the colour in each one's last word."""
    vectors = np.zeros((len(prompts), EMBEDDING), np.float32)
    for vector, prompt in zip(vectors, prompts, strict=True):
        word = prompt.split()[-1]
        vector[NAMES.index(word) if word in NAMES else -1] = 1
    saved = io.BytesIO()
    np.save(saved, vectors)
    path = vectors_path(prompts, cache)
    path.parent.mkdir(exist_ok=True)
    path.with_suffix(".npy.sha256").write_text(hashlib.sha256(saved.getvalue()).hexdigest())
    path.write_bytes(saved.getvalue())
    return list(prompts)


def places_of(*prompts):
    """The box that PICTURE has for each of these prompts that names a colour."""
    return {each: PLACES[each.split()[-1]] for each in prompts if each.split()[-1] in PLACES}
