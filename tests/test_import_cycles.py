"""No modules import each other in a circle, even under TYPE_CHECKING or inside a function."""

import graphlib

import grimp

# These packages still have a circle. Delete a name once its package has none.
EXCEPTIONS = {"elastic", "jobs", "runs", "train", "tune"}


def test_no_modules_import_each_other_in_a_circle():
    graph = grimp.build_graph("actorrt", cache_dir=None)
    checked = [name for name in graph.modules if EXCEPTIONS.isdisjoint(name.split(".")[1:2])]
    assert "actorrt.actors.client.session" in checked
    imports = {name: graph.find_modules_directly_imported_by(name) for name in checked}
    graphlib.TopologicalSorter(imports).prepare()  # It raises a CycleError that names the modules.
