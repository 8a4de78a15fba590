"""Resize and its kin."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..._error import Error
from .. import graph as g
from .node import Node, register


@dataclass
class Axis:
    before: g.Size
    after: g.Size
    #: An exact number, or an expression of sizes.
    scale: Any
    #: The part that `tf_crop_and_resize` takes.
    crop: tuple[float, float] = (0, 1)

    def locate(self, mode: str, place: g.Scalar) -> g.Scalar:
        """Where in the input the output's `place` is. It rounds as ONNX Runtime does."""
        before, after, scale = (g.number(n, g.F32) for n in (self.before, self.after, self.scale))
        centered = (place + 0.5) / scale - 0.5
        start, end = self.crop

        def symmetric() -> g.Scalar:
            offset = before / 2 * (1 - after / (scale * before))
            return (offset.to(g.F64) + (place.to(g.F64) + 0.5) / scale.to(g.F64) - 0.5).to(g.F32)

        formulas: dict[str, Callable[[], g.Scalar]] = {
            "align_corners": lambda: place * (before - 1) / g.maximum(after - 1, 1),
            "asymmetric": lambda: place / scale,
            "half_pixel": lambda: centered,
            "half_pixel_symmetric": symmetric,
            "pytorch_half_pixel": lambda: g.where(after > 1, centered, place),
            "tf_half_pixel_for_nn": lambda: (place + 0.5) / scale,
            "tf_crop_and_resize": lambda: g.where(
                after > 1,
                (before - 1) * start + place * (end - start) * (before - 1) / (after - 1),
                (before - 1) * (0.5 * (start + end)) + place,
            ),
        }
        if mode not in formulas:
            raise Error(f"the coordinate transformation '{mode}' is unsupported")
        return formulas[mode]()


# ONNX Runtime takes a place this close to the middle for a tie that f32 has missed.
TIE = 1e-6
ROUNDINGS: dict[str, Callable[[g.Scalar], g.Scalar]] = {
    "ceil": g.rounding("ceil"),
    "floor": g.floor,
    "round_prefer_ceil": lambda place: round_up_past(place, -TIE),
    "round_prefer_floor": lambda place: round_up_past(place, TIE),
}


def round_up_past(place: g.Scalar, margin: float) -> g.Scalar:
    """Rounds up what is more than `margin` past the middle of two integers, and the rest down."""
    below = g.floor(place)
    return g.where(place - below - 0.5 > margin, below + 1, below)


def read_axes(node: Node) -> dict[int, Axis]:
    x, is_old = node[0], node.version < 11
    numbers = [g.get_axis(axis, x.rank) for axis in node.attribute("axes", range(x.rank))]
    sizes = [x.shape[axis] for axis in numbers]
    policy = node.attribute("keep_aspect_ratio_policy", "stretch")
    index = 1 if is_old else 2
    given = node.known(index).tolist() if node.get(index) else node.attribute("scales", [])
    if given:
        scales = list(map(g.to_exact, given))
        wanted = [g.round_down(g.Single(a * b)) for a, b in zip(sizes, scales, strict=True)]
    else:
        wanted = node.sizes(3)
        scales = [g.to_exact(new) / (old or 1) for old, new in zip(sizes, wanted, strict=True)]
        if policy != "stretch":
            if not g.is_static(*sizes, *wanted):
                raise Error("keeping the aspect ratio needs fixed sizes")
            scales = [{"not_larger": min, "not_smaller": max}[policy](scales)] * len(sizes)
            wanted = [g.round_down(scales[0] * size + g.to_exact(0.5)) for size in sizes]
    return dict(zip(numbers, map(Axis, sizes, wanted, scales), strict=True))


def interpolate(
    node: Node, axes: dict[int, Axis], places: dict[int, g.Tensor], is_cubic: bool
) -> g.Tensor:
    x, smooths = node[0], node.attribute("antialias", 0)
    weigh = g.make_cubic(node.attribute("cubic_coeff_a")) if is_cubic else g.triangle

    def fit_type(y: g.Tensor) -> g.Tensor:
        """As ONNX Runtime rounds integers."""
        whole = g.rounding("round" if is_cubic or smooths else "trunc")
        return (
            y
            if g.is_float(x.dtype)
            else g.each(lambda a: g.clamp(whole(a), *g.get_limits(x.dtype)), y)
        )

    y = x
    if not g.is_float(x.dtype):
        node.scope.source.precisions.add("fixed point")
        y = g.cast(x, g.F32)
    for number in sorted(axes, reverse=bool(smooths)):
        if is_cubic or smooths:
            stretch = g.limit_stretch(1 / axes[number].scale) if smooths else 1
            excludes = node.attribute("exclude_outside")
            y = g.resize_filtered(y, number, places[number], weigh, 1 + is_cubic, stretch, excludes)
            y = fit_type(y) if smooths else y
        else:
            y = g.resize_linear(y, number, places[number])
    return g.cast(fit_type(y), x.dtype)


@register("Resize", "Upsample")
def resize(node: Node) -> g.Tensor:
    x, axes, is_old = node[0], read_axes(node), node.version < 11
    mode = node.attribute("coordinate_transformation_mode", "asymmetric")
    crops = mode == "tf_crop_and_resize"
    if not is_old and node.get(1) and crops:
        for axis, crop in zip(
            axes.values(), node.constant(1).reshape(2, -1).T.tolist(), strict=True
        ):
            axis.crop = tuple(crop)
    axes = {number: a for number, a in axes.items() if a.scale != 1 or a.crop != (0, 1)}
    places = {
        number: g.generate([a.after], lambda index, a=a: a.locate(mode, index[0].to(g.F32)))
        for number, a in axes.items()
    }
    kind = node.choice("mode", {"nearest": 0, "linear": 1, "bilinear": 1, "cubic": 2})
    rounding = node.choice("nearest_mode", ROUNDINGS, "floor")
    # These are for the other modes.
    node.disregard("antialias", "cubic_coeff_a", "exclude_outside")
    facts = g.get_constraints()

    if kind == 0:
        # The old forms round up when they shrink.
        shrinking = [
            n for n, a in axes.items() if is_old and facts.decide(a.after - a.before) is False
        ]
        picks = {
            n: g.each(ROUNDINGS["ceil"] if n in shrinking else rounding, p)
            for n, p in places.items()
        }
        y = g.resize_nearest(x, picks)
    else:
        y = interpolate(node, axes, places, is_cubic=kind == 2)

    outside = node.attribute("extrapolation_value", 0)
    for number, axis in axes.items() if crops else ():
        is_inside = g.each(lambda p, last=axis.before - 1: (p >= 0) & (p <= last), places[number])
        y = g.each(lambda a, b: g.where(a, b, outside), g.along(is_inside, number, y.rank), y)
    return y


@register("GridSample", "com.microsoft.GridSample")
def grid_sample(node: Node) -> g.Tensor:
    modes = {
        name: name.removeprefix("bi")
        for name in ("nearest", "linear", "cubic", "bilinear", "bicubic")
    }
    paddings = {name: name for name in ("zeros", "border", "reflection")}
    mode, padding = (
        node.choice("mode", modes, "linear"),
        node.choice("padding_mode", paddings, "zeros"),
    )
    return g.sample_grid(node[0], node[1], mode, padding, bool(node.attribute("align_corners", 0)))
