"""The resnet example against timm, on photographs saved in many ways."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from checking import Setting, expect, run
from PIL import ExifTags, Image, ImageOps
from safetensors.torch import load_file
from sklearn.datasets import load_sample_image


def as_shown(path: Path) -> Any:  # noqa: ANN401
    """Upright, of 8 bits and over white."""
    image = ImageOps.exif_transpose(Image.open(path))
    if image.mode == "I;16":
        image = Image.fromarray(np.rint(np.asarray(image) / 257).astype(np.uint8))
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")


def pictures() -> Iterator[tuple[str, Any, dict[str, Any]]]:
    """A file's name, its image, and the options to save it with."""
    temple, flower = (Image.fromarray(load_sample_image(name)) for name in ["china.jpg", "flower.jpg"])
    faded = flower.copy()
    faded.putalpha(Image.linear_gradient("L").resize(flower.size))
    yield "baseline.jpg", temple, {}
    yield "progressive.jpg", flower, {"progressive": True, "subsampling": 0}
    yield "grey.jpg", temple.convert("L"), {}
    yield "cmyk.jpg", flower.convert("CMYK"), {}
    for orientation in range(2, 9):
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = orientation
        yield f"turned{orientation}.jpg", temple, {"exif": exif}
    yield "colour.png", temple, {}
    yield "small.png", flower.resize((37, 50)), {}
    yield "grey.png", temple.convert("L"), {}
    yield "one_bit.png", temple.convert("1"), {}
    yield "sixteen_bits.png", Image.fromarray(np.asarray(temple.convert("L")).astype(np.uint16) * 257), {}
    yield "palette.png", flower.quantize(16), {"transparency": 3}
    yield "alpha.png", faded, {}
    yield "grey_alpha.png", faded.convert("LA"), {}


def compare(setting: Setting) -> None:
    model = timm.create_model("resnet18").eval()
    model.load_state_dict(load_file(setting.model / "model.safetensors"))
    config = json.loads((setting.model / "config.json").read_text())["pretrained_cfg"]
    prepare = timm.data.create_transform(**timm.data.resolve_data_config(config))
    std = torch.tensor(config["std"]).view(3, 1, 1)
    classes = timm.data.ImageNetInfo()

    logit_errors, pixel_errors, wrong_answers = {}, {}, []
    for name, image, options in pictures():
        path, saved = setting.scratch / name, setting.scratch / "saved.safetensors"
        image.save(path, **options)
        _, number, label = run([*setting.example("resnet"), path, "--top", "1", "--save", saved]).strip().split("\t")
        ours, their_input = load_file(saved), prepare(as_shown(path))[None]
        logits = model(torch.cat([ours["input"], their_input]))
        logit_errors[name] = (ours["logits"] - logits[0]).abs().max().item()
        pixel_errors[name] = round(((ours["input"] - their_input) * std * 255).abs().max().item())
        best = logits[1].argmax().item()
        if (int(number), label) != (best, classes.index_to_description(best, detailed=True).split(":")[0]):
            wrong_answers.append(name)

    worst = max(logit_errors.values())
    expect(worst <= 1e-3, f"{len(logit_errors)} images: logits within {worst:.1e} for the same input")
    # Pillow's filter has weights of fixed point, so each of the two passes may round the other way.
    name = max(pixel_errors, key=pixel_errors.__getitem__)
    expect(pixel_errors[name] <= 2, f"inputs within {pixel_errors[name]} of 255 of timm's, the worst being {name}")
    expect(not wrong_answers, f"the likeliest class and its name differ for {wrong_answers or 'none'}")
