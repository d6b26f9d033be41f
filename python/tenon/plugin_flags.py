"""Prints the compiler flags that build a plugin for this installation of Tenon.

c++ -std=c++20 -O2 ops.cpp $(python -m tenon.plugin_flags) -o ops.so
"""

from pathlib import Path

from tenon import _core


def plugin_flags() -> list[str]:
    """They go after the plugin's own sources."""
    package = Path(_core.__file__).parent
    return [
        "-shared",
        "-fPIC",
        f"-I{package / 'include'}",
        str(package / "lib" / "libtenon_plugin.a"),
        "-lfmt",
        "-Wl,--exclude-libs,ALL",
        "-Wl,--no-undefined",
    ]


if __name__ == "__main__":
    print(*plugin_flags())
