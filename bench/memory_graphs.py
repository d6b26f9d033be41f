"""Large graphs in Tenon's text form, each of a shape that could make a memory pass quadratic."""

from collections.abc import Callable, Iterator

Lines = Iterator[str]

INPUTS = """input %x: f32[4,4] donated  input %w: f32[4,4]
    input %at: i64[1,1]  input %row: f32[1,4]"""
FIRST_ROW = "{starts = [0,0], steps = [1,1], shape = [1,4]}"


def scatters_and_views(nodes: int) -> Lines:
    yield "%v0 = Neg(%x)"
    for i in range(nodes // 4):
        yield f"%t{i} = Transpose(%v{i}) {{perm = [1,0]}}"
        yield f"%s{i} = Slice(%v{i}) {FIRST_ROW}"
        yield f"%r{i} = Neg(%s{i})"
        yield f"%v{i + 1} = ScatterND(%t{i}, %at, %r{i})"
    yield f"output %v{nodes // 4}"


def copies_and_views(nodes: int) -> Lines:
    yield "%v0 = Neg(%x)"
    for i in range(nodes // 2):
        yield f"%t{i} = Transpose(%v{i}) {{perm = [1,0]}}"
        yield f"%v{i + 1} = TensorMove(%t{i})"
    yield f"%y = ScatterND(%v{nodes // 2}, %at, %row) output %y"


def late_readers(nodes: int) -> Lines:
    """Every old value is read after the last write, so each reader has to be moved up."""
    count = nodes // 3
    yield "%v0 = Neg(%x) %sum0 = Neg(%w)"
    for i in range(count):
        yield f"%v{i + 1} = ScatterND(%v{i}, %at, %row)"
    for i in range(count):
        yield f"%r{i} = Neg(%v{i}) %sum{i + 1} = Add(%sum{i}, %r{i})"
    yield f"output %v{count} output %sum{count}"


def dependent_readers(nodes: int) -> Lines:
    """Every old value is read by a node that needs the last write, so every copy stays."""
    count = nodes // 2
    yield "%v0 = Neg(%x)"
    yield from (f"%v{i + 1} = ScatterND(%v{i}, %at, %row)" for i in range(count))
    yield f"%g{count} = Neg(%v{count})"
    yield from (f"%g{i} = Mul(%g{i + 1}, %v{i})" for i in reversed(range(count)))
    yield "output %g0"


def fan_out(nodes: int) -> Lines:
    """One value has many readers and many writers, and one last reader that needs them all."""
    count = nodes // 4
    yield "%v = Neg(%x) %sum0 = Neg(%w)"
    for i in range(count):
        yield f"%s{i} = ScatterND(%v, %at, %row) %r{i} = Add(%v, %w)"
        yield f"%p{i} = Add(%s{i}, %r{i}) %sum{i + 1} = Add(%sum{i}, %p{i})"
    yield f"%y = Add(%sum{count}, %v) output %y"


def wide_concat(nodes: int) -> Lines:
    yield from (f"%p{i} = Neg(%x)" for i in range(nodes))
    yield f"%y = Concat({', '.join(f'%p{i}' for i in range(nodes))}) {{axis = 0}} output %y"


def nested_concats(nodes: int) -> Lines:
    yield "%v0 = Neg(%x)"
    for i in range(nodes // 2):
        yield f"%p{i} = Neg(%row) %v{i + 1} = Concat(%v{i}, %p{i}) {{axis = 0}}"
    yield f"output %v{nodes // 2}"


def branches(nodes: int) -> Lines:
    yield "%v0 = Neg(%x)"
    for i in range(nodes // 3):
        yield f"symbol c{i} from 0 to 1 ReadSizes(%at) {{binds = [c{i}]}}"
        yield f"%v{i + 1} = If() {{condition = c{i}}} region {{"
        yield f"%s{i} = ScatterND(%v{i}, %at, %row) output %s{i} }} region {{ output %v{i} }}"
    yield f"output %v{nodes // 3}"


def loops(nodes: int) -> Lines:
    yield "%v0 = Neg(%x)"
    for i in range(nodes // 2):
        yield f"symbol i{i} from 0 to 9"
        yield f"%v{i + 1} = Loop(%v{i}) {{binds = [i{i}], trips = 3}} region {{"
        yield f"input %c{i}: f32[4,4] %n{i} = Add(%c{i}, %w) output %n{i} }}"
    yield f"output %v{nodes // 2}"


def long_lives(nodes: int) -> Lines:
    """As in training: all that the first half computes, the second half reads in reverse."""
    count = nodes // 2
    yield "%v0 = Neg(%x)"
    yield from (f"%v{i + 1} = Neg(%v{i})" for i in range(count))
    yield f"%g{count} = Neg(%v{count})"
    yield from (f"%g{i} = Mul(%g{i + 1}, %v{i})" for i in reversed(range(count)))
    yield "output %g0"


SHAPES: dict[str, Callable[[int], Lines]] = {
    shape.__name__.replace("_", " "): shape
    for shape in (
        scatters_and_views,
        copies_and_views,
        late_readers,
        dependent_readers,
        fan_out,
        wide_concat,
        nested_concats,
        branches,
        loops,
        long_lives,
    )
}


def graph_text(shape: str, nodes: int) -> str:
    return "\n".join(["graph {", INPUTS, *SHAPES[shape](nodes), "}"])
