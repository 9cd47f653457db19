"""Classify a picture with PyTorch's ResNet-18, run through torchax on JAX's default back end.

    JAX_PLATFORMS=ferrule_cpu python examples/classify_image.py picture.jpg

It needs `torch`, `timm` and `torchax`, and downloads the weights (47 MB) from Hugging Face.
"""

import argparse
from pathlib import Path

import jax
import numpy as np
import timm
import torch
import torchax
from PIL import Image

MODEL = "hf-hub:timm/resnet18.a1_in1k"


def load(picture: Path) -> tuple[torch.nn.Module, torch.Tensor]:
    """The model, and a batch of one picture as it was trained to see them."""
    model = timm.create_model(MODEL, pretrained=True).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    return model, prepare(Image.open(picture).convert("RGB"))[None]


def scores_on_jax(model: torch.nn.Module, batch: torch.Tensor) -> jax.Array:
    weights, forward = torchax.extract_jax(model)
    return jax.jit(forward)(weights, (batch.numpy(),))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("picture", type=Path)
    model, batch = load(parser.parse_args().picture)
    with torch.no_grad():
        expected = model(batch).numpy()
    scores = scores_on_jax(model, batch)
    names = timm.data.ImageNetInfo()
    for chance, index in zip(*jax.lax.top_k(jax.nn.softmax(scores[0]), 3), strict=True):
        print(f"{chance:6.1%}  {names.index_to_description(int(index))}")
    difference = np.abs(scores - expected).max()
    print(f"On {jax.default_backend()}, scores differ from PyTorch's by {difference:.1e} at most.")


if __name__ == "__main__":
    main()
