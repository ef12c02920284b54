"""Networks for images and volumes."""

from collections.abc import Callable
from typing import Any

import timm
import torch
import torch.nn.functional as F
import torchvision
from torch import Tensor, nn, rand, randn

from networks.network import Choice, Composed, Inputs, Network


def images(n: Choice) -> Inputs:
    return {"image": randn(n(2, 3), 3, n(64, 75), n(64, 99))}


def squares(n: Choice) -> Inputs:
    return {"image": randn(n(2, 3), 3, 32, 32)}


def from_timm(name: str, **settings: Any) -> Callable[[], nn.Module]:  # noqa: ANN401
    return lambda: timm.create_model(name, num_classes=10, **settings)


def unet() -> nn.Module:
    def run(m: nn.Module, image: Tensor) -> Tensor:
        fine = m.first(image)
        coarse = m.second(F.max_pool2d(fine, 2, ceil_mode=True))
        size = fine.shape[2:]
        doubled = [m.transposed(coarse), F.pixel_shuffle(coarse, 2), F.interpolate(coarse, scale_factor=2.0)]
        resized = [
            F.interpolate(coarse, size, mode=mode, align_corners=corners)
            for mode in ("bilinear", "bicubic")
            for corners in (False, True)
        ]
        cropped = [x[:, :, : size[0], : size[1]] for x in doubled]
        return m.last(torch.cat([fine, *cropped, *resized, F.interpolate(coarse, size)], 1))

    return Composed(
        run,
        first=nn.Sequential(nn.Conv2d(3, 8, 3, padding=1, padding_mode="reflect"), nn.InstanceNorm2d(8), nn.PReLU(8)),
        second=nn.Sequential(nn.Conv2d(8, 8, 3, padding=2, dilation=2), nn.BatchNorm2d(8), nn.LeakyReLU()),
        transposed=nn.ConvTranspose2d(8, 4, 3, 2, 1, output_padding=1, groups=2),
        last=nn.Conv2d(62, 2, 3, padding=1, padding_mode="replicate"),
    )


def volume() -> nn.Module:
    return nn.Sequential(
        nn.Conv3d(2, 8, 3, (1, 2, 2), 1),
        nn.BatchNorm3d(8),
        nn.ELU(),
        nn.MaxPool3d(2),
        nn.ConvTranspose3d(8, 6, 2, 2),
        nn.Upsample(scale_factor=1.5, mode="trilinear"),
        nn.AvgPool3d(3, 2, 1),
        nn.LogSoftmax(1),
    )


def detector() -> nn.Module:
    def run(m: nn.Module, image: Tensor) -> tuple[Tensor, ...]:
        features = m.stem(image)
        cells = m.head(features)[0].flatten(1).T
        rows, columns = torch.arange(features.shape[2]), torch.arange(features.shape[3])
        centres = 8 * torch.stack(torch.meshgrid(columns, rows, indexing="xy"), -1).reshape(-1, 2)
        reach = 4 + 16 * cells[:, :4].sigmoid()
        scores, labels = cells[:, 4:].softmax(1).max(1)
        scores, best = scores.topk(40)
        boxes = torch.cat([centres - reach[:, :2], centres + reach[:, 2:]], 1).clamp(min=0)[best]
        kept = torchvision.ops.nms(boxes, scores, 0.3)
        regions = torchvision.ops.roi_align(features, F.pad(boxes[kept], (1, 0)), 3, 1 / 8, 2, aligned=True)
        return boxes[kept], scores[kept], labels[best][kept], regions

    return Composed(run, stem=nn.Sequential(nn.Conv2d(3, 8, 8, 8), nn.Mish()), head=nn.Conv2d(8, 9, 3, padding=1))


def diffusion() -> nn.Module:
    def run(m: nn.Module, x: Tensor, time: Tensor, text: Tensor) -> Tensor:
        angles = time[:, None] * torch.exp(-torch.arange(8) / 2)
        scale, shift = m.time(torch.cat([angles.sin(), angles.cos()], 1))[:, :, None, None].chunk(2, 1)
        x = x + m.block(x) * (1 + scale) + shift
        queries = m.norm(x.flatten(2).transpose(1, 2))
        heads = [part.reshape(x.shape[0], -1, 2, 8).transpose(1, 2) for part in (queries, *m.text(text).chunk(2, -1))]
        value, gate = m.gate(F.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)).chunk(2, -1)
        return x + (value * F.gelu(gate)).transpose(1, 2).reshape(x.shape)

    return Composed(
        run,
        time=nn.Linear(16, 32),
        block=nn.Sequential(nn.GroupNorm(4, 16), nn.SiLU(), nn.Conv2d(16, 16, 3, padding=1)),
        norm=nn.LayerNorm(16),
        text=nn.Linear(12, 32),
        gate=nn.Linear(16, 32),
    )


def warp() -> nn.Module:
    def run(m: nn.Module, image: Tensor) -> tuple[Tensor, ...]:
        grid = F.affine_grid(m.pose(image.mean((2, 3))).reshape(-1, 2, 3), image.shape, align_corners=False)
        warped = F.grid_sample(image, grid, padding_mode="border", align_corners=False)
        patches = F.unfold(warped, 3, padding=1, stride=2)
        return F.fold(patches, (32, 32), 3, padding=1, stride=2), F.pixel_unshuffle(warped, 2)

    return Composed(run, pose=nn.Linear(3, 6))


def half() -> nn.Module:
    layers = nn.Sequential(
        nn.Conv2d(3, 16, 4, 4), nn.Hardswish(), nn.Flatten(2), nn.LayerNorm(64), nn.Linear(64, 24), nn.GELU()
    )
    return Composed(lambda m, image: m.layers(image.half()).softmax(-1), layers=layers.half())


NETWORKS = [
    Network("mobilenet", from_timm("mobilenetv3_small_050", pad_type="same"), images, (11, 14), ()),
    Network("efficientnet", from_timm("test_efficientnet"), images, (13,), (18,)),
    Network("convnext", from_timm("convnextv2_atto", depths=(1, 1, 1, 1), dims=(8, 16, 24, 32)), images, (12, 20)),
    Network(
        "vit",
        from_timm("vit_tiny_patch16_224", img_size=32, patch_size=8, embed_dim=48, depth=2),
        squares,
        (14,),
        (23,),
    ),
    Network(
        "swin",
        from_timm(
            "swin_tiny_patch4_window7_224",
            img_size=32,
            patch_size=2,
            window_size=4,
            embed_dim=16,
            depths=(2, 1),
            num_heads=(2, 4),
        ),
        squares,
    ),
    Network("unet", unet, images, (11, 13, 19)),
    Network("volume", volume, lambda n: {"volume": randn(n(2, 1), 2, n(8, 7), n(12, 17), n(12, 22))}, (11, 19)),
    Network("detector", detector, lambda n: {"image": randn(1, 3, n(64, 80), n(64, 104))}, (16,)),
    Network(
        "diffusion",
        diffusion,
        lambda n: {
            "x": randn(n(2, 3), 16, n(8, 6), n(8, 11)),
            "time": 10 * rand(n(2, 3)),
            "text": randn(n(2, 3), n(5, 7), 12),
        },
        (14, 18),
        (21, 23),
    ),
    Network("warp", warp, squares, (20,)),
    Network("half", half, squares),
]
