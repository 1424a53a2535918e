"""The libraries whose code is not followed, since it keeps none of an env's state outside the env's objects."""

import functools
import sys

from envring._envs.families import registry
from envring._envs.saving.object_kinds import is_a_library
from envring._shared.imports import package_of

# These are left out even from a checkout of their source.
KNOWN = frozenset({
    "abc", "builtins", "envring", "gymnasium", "pettingzoo", "rl_zoo3", "sb3_contrib", "stable_baselines3", "typing",
    *map(package_of, registry.MODULES),
})  # fmt: skip
REPORTERS = (
    "aim", "clearml", "comet_ml", "logging", "matplotlib", "mlflow", "neptune", "optuna", "rich", "tensorboard",
    "tensorboardX", "tqdm", "wandb",
)  # fmt: skip
# These never draw from a generator that a whole process shares.
WITHOUT_CHANCE = frozenset({
    "OpenGL", "PIL", "absl", "attr", "cloudpickle", "cv2", "glfw", "h5py", "imageio", "lxml", "omegaconf", "pydantic",
    "_pytest", "pygame", "pytest", "shapely", "typing_extensions", "yaml", *REPORTERS, *(KNOWN - {"pettingzoo"}),
    *(library for family in registry.FAMILIES for library in family.libraries),
})  # fmt: skip
_OTHERS = frozenset({
    "dm_control", "flax", "grpc", "gym", "jax", "jaxlib", "keras", "networkx", "numba", "numpy", "optax", "pandas",
    "ray", "sbx", "scipy", "shimmy", "sklearn", "sympy", "tensorflow", "torch", "torchvision", "transformers",
    "trimesh", "zmq",
})  # fmt: skip


@functools.cache
def is_machinery(module: str) -> bool:
    package = package_of(module)
    is_listed = package in sys.stdlib_module_names or package in WITHOUT_CHANCE or package in _OTHERS
    return package in KNOWN or (is_listed and (is_a_library(module) or module not in sys.modules))
