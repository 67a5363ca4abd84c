"""The networks of the GPU benchmark in PyTorch, with seeded weights."""

from itertools import pairwise

import timm
import torch
import torchvision
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval


def _conv(inputs, outputs, kernel=1, stride=1, groups=1, act=True):
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), *([nn.SiLU()] if act else []))


class _Residual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


class _Growing(nn.Module):
    """Splits its channels in two, runs blocks in a chain on one half, and joins every result."""

    def __init__(self, inputs, outputs, hidden, blocks, halves=2):
        super().__init__()
        self.halves, self.blocks = halves, nn.ModuleList(blocks)
        self.enter = _conv(inputs, halves * hidden)
        self.leave = _conv((halves + len(blocks)) * hidden, outputs)

    def forward(self, x):
        parts = list(self.enter(x).chunk(self.halves, 1))
        for block in self.blocks:
            parts.append(block(parts[-1]))
        return self.leave(torch.cat(parts, 1))


def _stage(inputs, outputs, hidden, deep=False):
    def bottleneck(channels, middle):
        return _Residual(_conv(channels, middle, 3), _conv(middle, channels, 3))

    half = hidden // 2
    if not deep:
        return _Growing(inputs, outputs, hidden, [bottleneck(hidden, half)])
    inner = nn.Sequential(bottleneck(half, half), bottleneck(half, half))
    return _Growing(inputs, outputs, hidden, [_Growing(hidden, hidden, half, [inner])])


class _Attention(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.project = _conv(channels, 2 * channels, act=False)
        self.position = _conv(channels, channels, 3, groups=channels, act=False)
        self.leave = _conv(channels, channels, act=False)

    def forward(self, x):
        channels, height, width = map(int, x.shape[1:])
        heads = self.project(x).reshape(-1, channels // 64, 128, height * width)
        query, key, value = heads.split([32, 32, 64], 2)
        weights = (query.transpose(2, 3) @ key * 32**-0.5).softmax(3)
        both = value @ weights.transpose(2, 3), value
        mixed, value = (it.reshape(-1, channels, height, width) for it in both)
        return self.leave(mixed + self.position(value))


class Detector(nn.Module):
    """With the blocks and widths of YOLO11n, up to each cell's distances and class scores."""

    def __init__(self):
        super().__init__()
        widen = _Residual(_conv(128, 256), _conv(256, 128, act=False))
        attend = nn.Sequential(_Residual(_Attention(128)), widen)
        pools = [nn.MaxPool2d(5, 1, 2) for _ in range(3)]
        self.fine = nn.Sequential(
            _conv(3, 16, 3, 2),
            _conv(16, 32, 3, 2),
            _stage(32, 64, 16),
            _conv(64, 64, 3, 2),
            _stage(64, 128, 32),
        )
        self.middle = nn.Sequential(_conv(128, 128, 3, 2), _stage(128, 128, 64, True))
        self.coarse = nn.Sequential(
            _conv(128, 256, 3, 2),
            _stage(256, 256, 128, True),
            _Growing(256, 256, 128, pools, halves=1),
            _Growing(256, 256, 128, [attend]),
        )
        self.up = nn.Upsample(scale_factor=2)
        self.rising = nn.ModuleList([_stage(384, 128, 64), _stage(256, 64, 32)])
        self.shrinks = nn.ModuleList([_conv(64, 64, 3, 2), _conv(128, 128, 3, 2)])
        self.falling = nn.ModuleList([_stage(192, 128, 64), _stage(384, 256, 128, True)])
        self.boxes = nn.ModuleList(
            nn.Sequential(_conv(n, 64, 3), _conv(64, 64, 3), nn.Conv2d(64, 64, 1))
            for n in (64, 128, 256)
        )
        self.scores = nn.ModuleList(
            nn.Sequential(
                *(_conv(n, n, 3, groups=n), _conv(n, 80), _conv(80, 80, 3, groups=80)),
                *(_conv(80, 80), nn.Conv2d(80, 80, 1)),
            )
            for n in (64, 128, 256)
        )
        self.expectation = nn.Conv2d(16, 1, 1, bias=False)

    def forward(self, x):
        fine = self.fine(x)
        middle = self.middle(fine)
        coarse = self.coarse(middle)
        middle = self.rising[0](torch.cat([self.up(coarse), middle], 1))
        levels = [self.rising[1](torch.cat([self.up(middle), fine], 1))]
        for shrink, stage, skipped in zip(
            self.shrinks, self.falling, (middle, coarse), strict=True
        ):
            levels.append(stage(torch.cat([shrink(levels[-1]), skipped], 1)))
        boxes, scores = (
            torch.cat([head(it).flatten(2) for head, it in zip(heads, levels, strict=True)], 2)
            for heads in (self.boxes, self.scores)
        )
        bins = boxes.reshape(-1, 4, 16, int(boxes.shape[2])).transpose(1, 2).softmax(1)
        return torch.cat([self.expectation(bins).flatten(1, 2), scores.sigmoid()], 1)


# Each one's maker, and the side of its picture.
MODELS = {
    "resnet50": (torchvision.models.resnet50, 224),
    "mobilenetv2": (torchvision.models.mobilenet_v2, 224),
    "convnext-atto": (lambda: timm.create_model("convnext_atto", ls_init_value=0.5), 224),
    "mobilevit-xxs": (lambda: timm.create_model("mobilevit_xxs"), 256),
    "yolo11n-like": (Detector, 640),
}


def _fold_batch_norms(module: nn.Module) -> None:
    for (first, conv), (second, norm) in pairwise(list(module.named_children())):
        if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
            setattr(module, first, fuse_conv_bn_eval(conv, norm))
            setattr(module, second, getattr(norm, "act", nn.Identity()))  # timm's holds one
    for child in module.children():
        _fold_batch_norms(child)


def build(name: str) -> tuple[nn.Module, int]:
    """Normalised on a random batch, so that values keep a usual size, and then folded."""
    torch.manual_seed(0)
    make, side = MODELS[name]
    model = make()
    for norm in model.modules():
        if isinstance(norm, nn.BatchNorm2d):
            norm.momentum = 1.0
            nn.init.constant_(norm.weight, 0.5)
            nn.init.normal_(norm.bias, std=0.5)
    with torch.no_grad():
        model.train()(torch.randn(2, 3, 256, 256))
    _fold_batch_norms(model.eval())
    return model.requires_grad_(False), side
