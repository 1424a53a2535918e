"""The package's modules import only downwards, as cmake/Layers.cmake makes C++ do."""

import ast
import graphlib
import re

from helpers import ROOT

# What each part may import, besides itself.
SHARED = {"_core", "_shared"}
POOL = SHARED | {"_envs", "_client", "_video", "_pool"}
FACES = POOL | {"_face"}
MAY_IMPORT = {
    "_shared": SHARED,
    "_envs": SHARED | {"_stack"},
    "_server": SHARED | {"_envs", "_loop", "_stack"},
    "_client": {"_envs"},  # only its stub does, for types
    "_video": SHARED | {"_client"},
    "_pool": POOL,
    "_face": POOL,
    "_gymnasium": FACES,
    "_rollouts": FACES,
    "_episodes": FACES | {"_rollouts"},
    "sb3": FACES | {"_rollouts"},
    "ray": FACES | {"_gymnasium", "sb3"},
    "pettingzoo": FACES | {"_gymnasium", "sb3"},
    "tianshou": FACES,
    "jax": FACES | {"_gymnasium", "jax"},
    "torch": set(),
    "_versions": set(),
    "": SHARED | {"_envs", "_episodes", "_gymnasium", "_rollouts", "_versions"},
    "_bench": POOL | {"", "_loop", "sb3"},
    "_cli": POOL | {"", "_bench"},
    "__main__": {"_cli"},
}
ENTRY_POINT = ("envring._pool.launch", "envring._server.entry")
FOLDERS = {"_shared": "shared", "_envs": "envs", "_server": "server"}

FILES = {
    ".".join((*package, *path.relative_to(root).with_suffix("").parts)).removesuffix(".__init__"): path
    for root, package in (*((root, ()) for root in ROOT.glob("*/python")), (ROOT / "envs", ("envring", "_envs")))
    for path in root.rglob("*.py*")
    if path.suffix in (".py", ".pyi")
}


def part_of(module):
    return [*module.split("."), ""][1]


def imports_of(module):
    """Those inside functions and under TYPE_CHECKING too."""
    found = set()
    for node in ast.walk(ast.parse(FILES[module].read_text())):
        if isinstance(node, ast.Import):
            found.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{module} has a relative import"
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            found.update(name if name in FILES else node.module for name in names)
    return found & FILES.keys()


GRAPH = {module: imports_of(module) for module in FILES}


def test_no_module_imports_upwards_or_across():
    edges = {(module, other) for module in GRAPH for other in GRAPH[module] if part_of(module) != part_of(other)}
    assert {edge for edge in edges if part_of(edge[1]) not in MAY_IMPORT[part_of(edge[0])]} == {ENTRY_POINT}


def test_no_modules_import_each_other_in_a_circle():
    assert len(list(graphlib.TopologicalSorter(GRAPH).static_order())) == len(FILES)


def test_each_part_is_in_its_layers_folder():
    for module, path in FILES.items():
        assert path.relative_to(ROOT).parts[0] == FOLDERS.get(part_of(module), "client"), module


NAMES = {
    "atari": "atari|ale_py",
    "box2d": "box2d",
    "classic": "classic",
    "minigrid": "minigrid|babyai",
    "mujoco": "mujoco|mjmodel|mjdata",
    "toy_text": "toy.text|frozen.?lake",
}


def test_only_the_registry_imports_a_family():
    """The commands and the factories that serve one family by its name are the exceptions."""
    edges = {
        (module, other.split(".")[3])
        for module in GRAPH
        for other in GRAPH[module]
        if other.startswith("envring._envs.families.") and other.count(".") > 3
        if module.split(".")[:4] != other.split(".")[:4] and module != "envring._envs.families.registry"
    }
    assert {(module.removeprefix("envring."), family) for module, family in edges} == {
        ("_cli.doctor", "mujoco"),
        ("_gymnasium.factory", "plugin"),
        ("_pool.stand_in", "plugin"),
        ("sb3._factory", "plugin"),
    }


def test_no_code_outside_a_familys_folder_names_it():
    lists = {"envs/families/registry.py", "shared/python/envring/_shared/patches.py"}
    paths = (path for folder in ("envs", "server", "shared", "client/src") for path in (ROOT / folder).rglob("*"))
    found = {
        (str(path.relative_to(ROOT)), family)
        for path in paths
        for family, names in NAMES.items()
        if path.suffix in (".py", ".cc", ".h") and family not in path.parts
        if re.search(names, path.read_text(), re.IGNORECASE)
    }
    assert {path for path, _ in found} == lists
