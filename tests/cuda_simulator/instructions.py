"""Forms of PTX instructions, each wrapped in a kernel that applies it to hard and random values."""

import itertools
from dataclasses import dataclass

import numpy as np
from ml_dtypes import bfloat16, finfo

THREADS = 2048
FLOATS = {"f16": np.float16, "bf16": bfloat16, "f32": np.float32, "f64": np.float64}
INTEGERS = {
    f"{letter}{bits}": np.dtype(f"{kind}{bits // 8}").type
    for letter, kind in (("s", "i"), ("u", "u"), ("b", "u"))
    for bits in (8, 16, 32, 64)
}
ROUNDINGS = ("rn", "rz", "rm", "rp")


def dtype_of(kind):
    """A kind is a PTX type, and perhaps a colon and the range of its values."""
    name = kind.partition(":")[0].removesuffix("x2")
    return np.dtype(np.uint32 if name == "pred" else (FLOATS | INTEGERS)[name])


def count_of(kind):
    return 2 if kind.partition(":")[0].endswith("x2") else 1


def bits_of(kind):
    return 8 * dtype_of(kind).itemsize * count_of(kind)


def hard_values(dtype):
    if dtype.kind in "iu":
        info = np.iinfo(dtype)
        powers = [2**n + step for n in (7, 15, 24, 31, 53) for step in (-1, 0, 1)]
        values = [0, 1, 2, -1, -2, info.min, info.min + 1, info.max, *powers]
        return np.array([value % 2**64 for value in values], np.uint64).astype(dtype)
    info = finfo(dtype)
    limits = [info.max, info.tiny, info.smallest_subnormal, 1 + info.eps]
    sizes = [0, 0.5, 1, 1.5, 2.5, 255.5, 65520, 2**31, 2**32, 2**63, np.inf, *map(float, limits)]
    return np.array([*sizes, *(-float(size) for size in sizes), np.nan]).astype(dtype)


@np.errstate(all="ignore")
def values_of(kind, position):
    """The hard values of the first two operands meet in every pair."""
    dtype, shape = dtype_of(kind), (THREADS, count_of(kind))
    generator = np.random.default_rng(position)
    if span := "0..1" if kind == "pred" else kind.partition(":")[2]:
        low, high = map(int, span.split(".."))
        if kind.startswith("f32"):
            return generator.uniform(low, high, shape).astype(dtype)
        return generator.integers(low, high + 1, shape).astype(dtype)
    values = generator.integers(0, 256, (THREADS, bits_of(kind) // 8), np.uint8).view(dtype)
    scales = 10 ** generator.uniform(0, 3, (512, 1))
    values[-512:] = (generator.standard_normal((512, shape[1])) * scales).astype(dtype)
    hard = hard_values(dtype)
    thread = np.arange(32 * 32)
    values[: len(thread), 0] = hard[
        (thread // 32 * position + thread * (position != 1)) % len(hard)
    ]
    return values


@dataclass(frozen=True)
class Form:
    """`results` lists the kinds of %d0 and on, and `sources` those of %s0 and on."""

    name: str
    results: str
    sources: str
    text: str = ""  # where the registers are not simply listed after the name
    tolerance: float = 0  # of the larger of 1 and the result
    target: int = 80

    def inputs(self):
        return [values_of(kind, i) for i, kind in enumerate(self.sources.split())]

    def ptx(self):
        results = {f"%d{i}": kind for i, kind in enumerate(self.results.split())}
        sources = {f"%s{i}": kind for i, kind in enumerate(self.sources.split())}
        operands = results | sources
        lines = []
        for name, kind in operands.items():
            held = "pred" if kind == "pred" else f"b{max(bits_of(kind), 16)}"
            lines.append(f".reg .{held} {name};")
        lines += [transfer(name, kind, "ld") for name, kind in sources.items()]
        lines.append(self.text or f"{self.name} {', '.join(operands)};")
        lines += [transfer(name, kind, "st") for name, kind in results.items()]
        parameters = ", ".join(f".param .u64 {name[1:]}" for name in operands)
        return KERNEL.format(target=self.target, parameters=parameters, body="\n".join(lines))

    def run(self, driver):
        kinds = self.results.split()
        outputs = [np.zeros((THREADS, count_of(kind)), dtype_of(kind)) for kind in kinds]
        function = driver.function(driver.module(self.ptx()), "form")
        return driver.run(function, *outputs, *self.inputs(), grid=THREADS // 32)[: len(kinds)]


KERNEL = """
.version 7.8
.target sm_{target}
.address_size 64
.visible .entry form({parameters}) {{
  .shared .align 16 .b8 tile[512];
  .reg .b32 %lane, %index, %word, %row;
  .reg .b64 %address;
  mov.u32 %lane, %tid.x;
  mov.u32 %index, %ctaid.x;
  mad.lo.u32 %index, %index, 32, %lane;
  mov.u32 %row, tile;
  mad.lo.u32 %row, %lane, 16, %row;
  {body}
}}
"""


def transfer(name, kind, direction):
    bits, register = bits_of(kind), "%word" if kind == "pred" else name
    address = f"ld.param.u64 %address, [{name[1:]}]; "
    address += f"mad.wide.u32 %address, %index, {bits // 8}, %address; "
    if direction == "ld":
        after = f" setp.ne.u32 {name}, %word, 0;" if kind == "pred" else ""
        return f"{address}ld.global.b{bits} {register}, [%address];{after}"
    before = f"selp.u32 %word, 1, 0, {name}; " if kind == "pred" else ""
    return f"{address}{before}st.global.b{bits} [%address], {register};"


def uniform(name, kind, arity, **options):
    return Form(f"{name}.{kind}", kind, " ".join([kind] * arity), **options)


def integer_forms():
    for letter, bits in itertools.product("su", (16, 32, 64)):
        t = f"{letter}{bits}"
        for name in ("add", "sub", "min", "max", "mul.lo", "mul.hi"):
            yield uniform(name, t, 2)
        yield from (uniform(name, t, 3) for name in ("mad.lo", "mad.hi"))
        divisors = f"{t}:-999..-1" if bits == 32 else f"{t}:1..999"
        yield from (Form(f"{name}.{t}", t, f"{t} {divisors}") for name in ("div", "rem"))
        yield Form(f"shr.{t}", t, f"{t} u32:0..70")
        for relation in ("eq", "ne", "lt", "le", "gt", "ge"):
            yield Form(f"setp.{relation}.{t}", "pred", f"{t} {t}")
        if letter == "s":
            yield from (uniform(name, t, 1) for name in ("neg", "abs"))
        if bits < 64:
            wide = f"{letter}{2 * bits}"
            yield Form(f"mul.wide.{t}", wide, f"{t} {t}")
            yield Form(f"mad.wide.{t}", wide, f"{t} {t} {wide}")
        if bits > 16:
            yield Form(f"bfe.{t}", t, f"{t} u32:0..70 u32:0..70")
    for name, t in itertools.product(("add", "sub"), ("u32", "s64")):
        text = f"{name}.cc.{t} %d0, %s0, %s1; {name}c.cc.{t} %d1, %s1, %s2; {name}c.{t} %d2, 0, 0;"
        yield Form(f"{name}.cc.{t}", f"{t} " * 3, f"{t} " * 3, text)
    for a, b in itertools.product(("s32", "u32"), repeat=2):
        yield Form(f"dp4a.{a}.{b}", "b32", "b32 b32 b32")
    yield Form("setp.xor", "pred pred", "u32 u32 pred", "setp.lo.xor.u32 %d0|%d1, %s0, %s1, !%s2;")


def bit_forms():
    for t in ("pred", "b16", "b32", "b64"):
        yield from (uniform(name, t, 2) for name in ("and", "or", "xor"))
        yield uniform("not", t, 1)
    for t in ("b16", "b32", "b64"):
        yield Form(f"shl.{t}", t, f"{t} u32:0..70")
        yield Form(f"selp.{t}", t, f"{t} {t} pred")
    for t in ("b32", "b64"):
        yield from (Form(f"{name}.{t}", "u32", t) for name in ("popc", "clz"))
        yield uniform("brev", t, 1)
        yield Form(f"bfi.{t}", t, f"{t} {t} u32:0..70 u32:0..70")
    for direction, mode in itertools.product("lr", ("wrap", "clamp")):
        yield Form(f"shf.{direction}.{mode}.b32", "b32", "b32 b32 u32:0..70")
    yield uniform("prmt", "b32", 3)
    yield Form("lop3.b32", "b32", "b32 b32 b32", "lop3.b32 %d0, %s0, %s1, %s2, 0xca;")
    yield Form("mov.pack", "b64", "b16 b16 b16 b16", "mov.b64 %d0, {%s0, %s1, %s2, %s3};")
    yield Form("mov.unpack", "b16 b16", "b32", "mov.b32 {%d0, %d1}, %s0;")


def float_forms():
    for t, mode in itertools.product(("f32", "f64"), ROUNDINGS):
        yield from (uniform(f"{name}.{mode}", t, 2) for name in ("add", "sub", "mul", "div"))
        yield from (uniform(f"{name}.{mode}", t, 1) for name in ("rcp", "sqrt"))
        yield uniform(f"fma.{mode}", t, 3)
    for t in (*FLOATS, "f16x2", "bf16x2"):
        yield from (uniform(name, t, 1) for name in ("neg", "abs"))
        yield from (uniform(name, t, 2) for name in ("min", "max"))
        if t != "f64":
            yield from (uniform(name, t, 2) for name in ("min.NaN", "max.NaN"))
        if "16" in t:
            yield uniform("fma.rn", t, 3)
            for name in ("add.rn", "sub.rn", "mul.rn"):
                yield uniform(name, t, 2, target=90 if t.startswith("bf") else 80)
    ordered = ("eq", "ne", "lt", "le", "gt", "ge")
    for relation in (*ordered, *(f"{name}u" for name in ordered), "num", "nan"):
        yield from (Form(f"setp.{relation}.{t}", "pred", f"{t} {t}") for t in ("f16", "f32", "f64"))
    for t in ("f32", "f64"):
        yield uniform("copysign", t, 2)
        for name in ("finite", "infinite", "number", "notanumber"):
            yield Form(f"testp.{name}.{t}", "pred", t)
    yield from (uniform(name, "f32", 2) for name in ("add.rn.ftz", "add.rn.sat"))
    spans = {"ex2": "-20..20", "sin": "-3..3", "cos": "-3..3", "tanh": "-9..9"}
    for name in (*spans, "lg2", "rcp", "sqrt", "rsqrt"):
        tolerance = 2**-10 if name == "tanh" else 2**-19
        yield Form(f"{name}.approx.f32", "f32", f"f32:{spans.get(name, '0..99')}", "", tolerance)
    for name in ("div.approx.f32", "div.full.f32"):
        yield Form(name, "f32", "f32:-99..99 f32:1..99", tolerance=2**-21)


def conversion_forms():
    def convert(modifiers, to, source):
        is_recent = "bf16" in (to, source) and "f32" not in (to, source)
        name = ".".join(filter(None, ("cvt", modifiers, to, source)))
        return Form(name, to, source, target=90 if is_recent else 80)

    integers = [name for name in INTEGERS if not name.startswith("b")]
    yield from (convert("", to, source) for to, source in itertools.permutations(integers, 2))
    for to, source in (("s8", "s32"), ("u8", "s32"), ("u32", "s64"), ("s32", "u64")):
        yield convert("sat", to, source)
    for real, integer in itertools.product(FLOATS, integers):
        if real != "bf16" or bits_of(integer) > 8:
            yield convert("rn", real, integer)
            yield convert("rzi", integer, real)
    for mode in ROUNDINGS:
        yield from (convert(f"{mode}i", t, t) for t in ("f16", "f32", "f64"))
        yield from (convert(mode, to, "f64") for to in ("f16", "f32"))
        yield convert(mode, "f16", "f32")
        if mode != "rz":
            yield convert(f"{mode}i", "s32", "f32")
        if mode != "rn":
            yield from (convert(mode, "f32", source) for source in ("u32", "s64"))
    for to, source in (("f32", "f16"), ("f32", "bf16"), ("f64", "f16"), ("f64", "f32")):
        yield convert("", to, source)
    yield from (convert(mode, "bf16", "f32") for mode in ("rn", "rz"))
    yield convert("rn", "bf16", "f64")
    yield convert("sat", "f32", "f32")
    yield from (Form(f"cvt.rn.{t}.f32", t, "f32 f32") for t in ("f16x2", "bf16x2"))


def registers(letter, first, count):
    return "{" + ", ".join(f"%{letter}{first + i}" for i in range(count)) + "}"


def warp_forms():
    for mode, width in itertools.product(("up", "down", "bfly", "idx"), (8, 32)):
        control = (32 - width) << 8 | (0 if mode == "up" else 31)
        text = f"shfl.sync.{mode}.b32 %d0|%d1, %s0, %s1, {control}, -1;"
        yield Form(f"shfl.{mode}.{width}", "b32 pred", "b32 u32:0..31", text)
    for mode, t in (("all", "pred"), ("any", "pred"), ("uni", "pred"), ("ballot", "b32")):
        text = f"{{ .reg .pred p; setp.ne.u32 p, %s0, 0; vote.sync.{mode}.{t} %d0, p, -1; }}"
        yield Form(f"vote.{mode}", t, "u32:0..40", text)
    for count, order in itertools.product((1, 2, 4), ("", ".trans")):
        name = f"ldmatrix.sync.aligned.m8n8.x{count}{order}.shared.b16"
        text = f"st.shared.v4.b32 [%row], {registers('s', 0, 4)}; bar.warp.sync -1; "
        text += f"{name} {registers('d', 0, count)}, [%row];"
        yield Form(name, "b32 " * count, "b32 " * 4, text)
    # With small integers for factors, the only rounding comes with the addend.
    products = {f"k16.row.col.f32.{t}.{t}.f32": f"{t}x2:-9..9" for t in ("f16", "bf16")}
    for a, b in itertools.product(("s8", "u8"), repeat=2):
        products[f"k32.row.col.s32.{a}.{b}.s32"] = "b32"
    for suffix, factor in products.items():
        name, total = f"mma.sync.aligned.m16n8{suffix}", suffix[-3:]
        lists = [("d", 0, 4), ("s", 0, 4), ("s", 4, 2), ("s", 6, 4)]
        text = f"{name} {', '.join(registers(*one) for one in lists)};"
        addend, tolerance = ("f32:-9..9", 2**-12) if total == "f32" else ("s32", 0)
        yield Form(name, f"{total} " * 4, f"{factor} " * 6 + f"{addend} " * 4, text, tolerance)


FORMS = {
    form.name: form
    for forms in (integer_forms, bit_forms, float_forms, conversion_forms, warp_forms)
    for form in forms()
}
