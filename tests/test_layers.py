"""Imports point down the table in docs/architecture.md."""

import ast
import re

from tests.support import ROOT

LAYERS = re.findall(r"^\| `(\w+)(?:/|\.py)` \|", (ROOT / "docs/architecture.md").read_text("utf-8"), re.MULTILINE)
PACKAGE = ROOT / "crrn_cli"


def depth(name):
    """The modules at the top level lie below all others."""
    return LAYERS.index(name) if name in LAYERS else len(LAYERS)


def imported(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                package, *parts = ".".join(filter(None, (getattr(node, "module", ""), alias.name))).split(".")
                if package == PACKAGE.name and parts:
                    yield parts[0]


def test_every_folder_has_a_layer():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} == set(LAYERS) - {"api"}


def test_imports_point_down():
    upward = []
    for path in set(PACKAGE.rglob("*.py")) - set(PACKAGE.glob("__*.py")):
        layer = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        # The modules at the top level and `utils` serve everyone, each other included.
        limit = min(depth(layer), depth("utils"))
        upward += [f"{path.relative_to(ROOT)} imports {name}" for name in imported(path) if depth(name) < limit]
    assert upward == []
