"""Seeded graphs of image operators, as the linalg text that another compiler would hand over."""

from dataclasses import dataclass, field

import numpy as np
from support import constant, tensor, type_of, zeros

SIDE, CHANNELS = 6, 8


def image(channels, side=SIDE):
    return tensor((1, side, side, channels))


@dataclass
class Graph:
    """Each step is the text that defines `%v{number}`, and that value's channels."""

    rng: np.random.Generator
    steps: list = field(default_factory=lambda: [("", CHANNELS)])

    def pad(self, name, source, value):
        channels = self.steps[source][1]
        return f"""
            %{name}_fill = arith.constant {value} : f32
            %{name}_padded = tensor.pad %v{source} low[0, 1, 1, 0] high[0, 1, 1, 0] {{
            ^bb0(%i: index, %j: index, %k: index, %l: index):
              tensor.yield %{name}_fill : f32
            }} : {image(channels)} to {image(channels, SIDE + 2)}"""

    def layer(self, kind, name, source, attributes):
        channels = self.steps[source][1]
        filters = channels if kind == "depthwise" else int(self.rng.choice([4, 8, 16]))
        op, shape = {
            "conv": ("conv_2d_nhwc_hwcf", (3, 3, channels, filters)),
            "depthwise": ("depthwise_conv_2d_nhwc_hwc", (3, 3, channels)),
            "linear": ("contract", (channels, filters)),
        }[kind]
        weights = self.rng.standard_normal(shape) * self.rng.uniform(0.5, 1.5, filters)
        weights = np.float32(weights / np.sqrt(weights.size / filters))
        text, operand = "", f"%v{source}, %{name}_w : {image(channels)}"
        if kind == "linear":
            maps = (f"affine_map<(n, h, w, f, c) -> ({axes})>" for axes in ("n, h, w, c", "c, f"))
            op += f" indexing_maps = [{', '.join(maps)}, affine_map<(n,h,w,f,c) -> (n,h,w,f)>]"
        else:
            text = self.pad(name, source, 0.0)
            operand = f"%{name}_padded, %{name}_w : {image(channels, SIDE + 2)}"
        text += f"""
            %{name}_w = {constant(weights)}
            {zeros(f"{name}_z", (1, SIDE, SIDE, filters))}
            %{name} = linalg.{op} {{{attributes}}} ins({operand}, {type_of(weights)})
                outs(%{name}_z : {image(filters)}) -> {image(filters)} loc("{name}")"""
        return text, filters

    def add(self, kind, attributes=""):
        """Reads the last value, and any earlier one if it takes two."""
        source, name = len(self.steps) - 1, f"v{len(self.steps)}"
        channels = self.steps[source][1]
        own = image(channels)
        other = self.rng.choice([n for n, step in enumerate(self.steps) if step[1] == channels])
        if kind in ("conv", "depthwise", "linear"):
            text, channels = self.layer(kind, name, source, attributes)
        elif kind == "relu":
            text = f"""%{name}_z = arith.constant dense<0.0> : {own}
                %{name} = arith.maximumf %v{source}, %{name}_z : {own}"""
        elif kind == "tanh":
            text = f"%{name} = math.tanh %v{source} : {own}"
        elif kind == "add":
            text = f"%{name} = arith.addf %v{source}, %v{other} : {own}"
        elif kind == "concat":
            channels *= 2
            text = f"""%{name} = tensor.concat dim(3) %v{source}, %v{other}
                : ({own}, {own}) -> {image(channels)}"""
        else:
            text = f"""{self.pad(name, source, 0.0)}
                %{name}_window = tensor.empty() : tensor<3x3xf32>
                %{name}_low = arith.constant dense<0xFF800000> : {own}
                %{name} = linalg.pooling_nhwc_max ins(%{name}_padded, %{name}_window
                    : {image(channels, SIDE + 2)}, tensor<3x3xf32>)
                    outs(%{name}_low : {own}) -> {own}"""
        self.steps.append((text, channels))

    def grow(self, count, attributes=""):
        kinds = ["conv", "depthwise", "linear", "relu", "tanh", "add", "concat", "pool"]
        for _ in range(count):
            self.add(self.rng.choice(kinds[:3]), attributes)
            self.add(self.rng.choice(kinds[3:]))
        return self

    def write(self, results=None):
        """Returns the values of these numbers, or else the last."""
        results = results or [len(self.steps) - 1]
        types = ", ".join(image(self.steps[number][1]) for number in results)
        body = "\n".join(text for text, _ in self.steps)
        return f"""func.func @main(%v0: {image(CHANNELS)}) -> ({types}) {{
            {body}
            return {", ".join(f"%v{number}" for number in results)} : {types}
        }}"""

    def draw_samples(self, count=32):
        return self.rng.standard_normal((count, 1, SIDE, SIDE, CHANNELS), np.float32)
