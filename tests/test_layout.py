"""What docs/architecture.md says of the tree, beyond the layers that `lint-imports` checks."""

import graphlib
from collections import Counter
from pathlib import Path

import grimp

import ordray


def test_no_files_import_each_other():
    graph = grimp.build_graph("ordray", cache_dir=None)
    modules = graph.modules - {"ordray"}  # which imports its public names only for type checkers
    imports = {module: graph.find_modules_directly_imported_by(module) & modules for module in modules}
    order = list(graphlib.TopologicalSorter(imports).static_order())  # a CycleError names the files
    assert order.index("ordray.errors") < order.index("ordray.cli")


def test_no_folder_has_over_fifteen_modules():
    counts = Counter(path.parent for path in Path(ordray.__file__).parent.rglob("*.py"))
    assert not {folder: count for folder, count in counts.items() if count > 15}
