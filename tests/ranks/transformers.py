"""Tiny transformers, with their attention spelled in the ways that exporters use."""

import numpy as np

from helpers import model_from, random

HEAD = 4
LAYERS = 2
VOCABULARY = 301


class Transformer:
    """`style` says how queries, keys and values are projected: by "separate" products, by one whose
    result is "split" or "stacked" as [3, heads, size], or for "grouped" queries."""

    def __init__(self, style, heads=5, batch="batch", length="length", cache=False):
        self.style, self.heads, self.cache = style, heads, cache
        self.group = 2 if style == "grouped" else 1
        self.width = heads * self.group * HEAD
        self.weights, self.lines = {}, []
        inputs = [f"int64[{batch},{length}] ids"]
        outputs = [f"float[{batch},{length},{VOCABULARY}] logits"]
        x = self.add("Gather", self.weight(VOCABULARY, self.width), "ids")
        for layer in range(LAYERS):
            x = self.add("Add", x, self.attention(self.norm(x), layer))
            x = self.add("Add", x, self.perceptron(self.norm(x)))
            for name in (f"k{layer}", f"v{layer}") if cache else ():
                inputs.append(f"float[{batch},{heads},past,{HEAD}] past_{name}")
                outputs.append(f"float[{batch},{heads},total,{HEAD}] present_{name}")
        logits = self.linear(self.norm(x), self.width, VOCABULARY)
        body = "\n".join([*self.lines, f"logits = Identity({logits})"])
        text = f"g ({', '.join(inputs)}) => ({', '.join(outputs)}) {{ {body} }}"
        self.model = model_from(text, **self.weights)

    def add(self, op, *operands):
        name = f"t{len(self.lines)}"
        self.lines.append(f"{name} = {op}({', '.join(operands)})")
        return name

    def constant(self, value):
        name = f"c{len(self.weights)}"
        self.weights[name] = np.asarray(value)
        return name

    def weight(self, *shape):
        return self.constant(0.3 * random(*shape, seed=len(self.weights)))

    def reshape(self, x, *shape):
        return self.add("Reshape", x, self.constant(shape))

    def linear(self, x, rows, columns):
        product = self.add("MatMul", x, self.weight(rows, columns))
        return self.add("Add", product, self.weight(columns))

    def norm(self, x):
        return self.add("LayerNormalization", x, self.weight(self.width), self.weight(self.width))

    def perceptron(self, x):
        inner = 67
        hidden = self.add("Gelu", self.linear(x, self.width, inner))
        if self.style == "grouped":
            hidden = self.add("Mul", hidden, self.linear(x, self.width, inner))
        return self.linear(hidden, inner, self.width)

    def project(self, x):
        """Each as [batch, length, heads, size]."""
        width = self.width
        if self.style == "stacked":
            joint = self.reshape(self.linear(x, width, 3 * width), 0, 0, 3, self.heads, HEAD)
            return [self.add("Gather<axis=2>", joint, self.constant(i)) for i in range(3)]
        counts = (self.heads * self.group, self.heads, self.heads)
        if self.style == "split":
            joint = self.linear(x, width, 3 * width)
            bounds = [
                [self.constant([n]) for n in (i * width, (i + 1) * width, 2)] for i in range(3)
            ]
            flat = [self.add("Slice", joint, *each) for each in bounds]
        else:
            flat = [self.linear(x, width, count * HEAD) for count in counts]
        return [self.reshape(y, 0, 0, n, HEAD) for y, n in zip(flat, counts, strict=True)]

    def remember(self, x, name):
        if self.cache:
            self.lines.append(f"present_{name} = Concat<axis=2>(past_{name}, {x})")
            x = f"present_{name}"
        if self.group == 1:
            return x
        single = self.add("Unsqueeze", x, self.constant([2]))
        repeated = self.add("Expand", single, self.constant([1, 1, self.group, 1, 1]))
        length = self.add("Shape<start=2>", x)
        front = self.constant([0, self.heads * self.group])
        return self.add("Reshape", repeated, self.add("Concat<axis=0>", front, length))

    def attention(self, x, layer):
        q, k, v = (self.add("Transpose<perm=[0,2,1,3]>", y) for y in self.project(x))
        k, v = self.remember(k, f"k{layer}"), self.remember(v, f"v{layer}")
        scores = self.add("MatMul", q, self.add("Transpose<perm=[0,1,3,2]>", k))
        mixed = self.add("MatMul", self.add("Softmax", scores), v)
        shape = self.add("Concat<axis=0>", self.add("Shape<end=2>", x), self.constant([-1]))
        merged = self.add("Reshape", self.add("Transpose<perm=[0,2,1,3]>", mixed), shape)
        return self.linear(merged, self.width, self.width)


def tokens(batch, length):
    """With negative ones, which count from the end of the table."""
    generator = np.random.default_rng([batch, length])
    return generator.integers(-VOCABULARY, VOCABULARY, (batch, length))
