"""The imports among the package's own modules."""

import ast
import graphlib
from importlib.util import resolve_name
from pathlib import Path

import quantopt

ROOT = Path(quantopt.__file__).parent


def get_module_name(path):
    parts = path.relative_to(ROOT.parent).with_suffix("").parts
    return ".".join(parts).removesuffix(".__init__")


def list_imports(path, modules):
    """Those inside functions count too, and so do those for annotations from another folder."""
    package = get_module_name(path.parent / "__init__.py")
    tree = ast.parse(path.read_text())
    guards = (n for n in tree.body if isinstance(n, ast.If) and "TYPE_CHECKING" in ast.dump(n.test))
    for_annotations = {statement for guard in guards for statement in guard.body}
    for node in ast.walk(tree):
        if not (isinstance(node, ast.ImportFrom) and node.level):
            continue
        base = resolve_name("." * node.level + (node.module or ""), package)
        for alias in node.names:
            name = f"{base}.{alias.name}" if f"{base}.{alias.name}" in modules else base
            if node not in for_annotations or modules[name].parent != path.parent:
                yield name


def make_graph():
    sources = {get_module_name(path): path for path in ROOT.rglob("*.py")}
    modules = sources | {"quantopt._core": ROOT / "_core.pyi"}
    return {name: set(list_imports(path, modules)) for name, path in sources.items()}


def test_no_cycle_of_imports():
    graph = make_graph()
    order = list(graphlib.TopologicalSorter(graph).static_order())
    assert order.index("quantopt._model") < order.index("quantopt._load")
    assert "quantopt.exporters.safetensors" in graph["quantopt.exporters.formats"]


def test_quantization_does_not_import_the_exporters():
    imported = {
        other
        for name, others in make_graph().items()
        if name.startswith("quantopt.quantization")
        for other in others
    }
    assert "quantopt._core" in imported
    assert not [name for name in imported if name.startswith("quantopt.exporters")]
