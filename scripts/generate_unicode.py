"""Writes the tables of Unicode's general categories and simple case mappings, from Python's own.

python scripts/generate_unicode.py > src/frontends/onnx/unicode.inc
"""

import sys
import textwrap
import unicodedata
from collections.abc import Iterator

CHARACTERS = [chr(code) for code in range(sys.maxunicode + 1)]


def category_runs() -> Iterator[str]:
    previous = None
    for character in CHARACTERS:
        category = unicodedata.category(character)
        if category != previous:
            yield f'{{{ord(character):#x},"{category}"}}'
        previous = category


def case_entries() -> Iterator[str]:
    """Python gives the full mappings. The simple ones never change the number of characters."""
    for character in CHARACTERS:
        lower = character.lower()[0]
        upper = next(c for c in (character.upper(), character.title(), character) if len(c) == 1)
        if lower != character or upper != character:
            yield f"{{{ord(character):#x},{ord(lower):#x},{ord(upper):#x}}}"


def print_table(kind: str, name: str, entries: list[str]) -> None:
    print(f"constexpr std::array<{kind}, {len(entries)}> {name}{{{{")
    print(textwrap.fill(", ".join(entries), 100))
    print("}};")


if __name__ == "__main__":
    print(f"// Made by scripts/generate_unicode.py from Unicode {unicodedata.unidata_version}.")
    print_table("CategoryRun", "category_runs", list(category_runs()))
    print_table("Cases", "all_cases", list(case_entries()))
