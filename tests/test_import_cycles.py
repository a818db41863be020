"""No modules import each other in a circle, even under TYPE_CHECKING or inside a function."""

import graphlib

import grimp


def test_no_modules_import_each_other_in_a_circle():
    graph = grimp.build_graph("actorrt", cache_dir=None)
    assert "actorrt.actors.client.session" in graph.modules
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    graphlib.TopologicalSorter(imports).prepare()  # It raises a CycleError that names the modules.
