"""Looks into the installed Box2D for envs/families/box2d/library.h, and mends two faults of its binding."""

import ctypes
import functools
import struct
import sys
from typing import Any

from envring._envs.stack.recognition import StaysInPython
from envring._shared import patches

_FUNCTIONS = {
    "step": "_ZN7b2World4StepEfii",
    "listen": "_ZN7b2World18SetContactListenerEP17b2ContactListener",
    "cast": "_ZNK7b2World7RayCastEP17b2RayCastCallbackRK6b2Vec2S4_",
    "set_speed": "_ZN15b2RevoluteJoint13SetMotorSpeedEf",
    "set_torque": "_ZN15b2RevoluteJoint17SetMaxMotorTorqueEf",
    "joint_angle": "_ZNK15b2RevoluteJoint13GetJointAngleEv",
    "joint_speed": "_ZNK15b2RevoluteJoint13GetJointSpeedEv",
}


def _offset(holder: Any, size: int, form: str, *values: Any) -> int:
    """The offset of the one place in the first `size` bytes of `holder` that has these values."""
    memory, wanted = ctypes.string_at(int(holder.this), size), struct.pack(form, *values)
    if memory.count(wanted) != 1:
        raise LookupError("its objects have an unknown form")
    return memory.index(wanted)


def _members(box2d: Any) -> dict[str, int]:
    """Finds the members' offsets in a trial world.

    Its body touches another, and has moved for a step so that no two members are equal.
    """
    world = box2d.b2World()
    world.CreateStaticBody().CreateCircleFixture(radius=2)
    body = world.CreateDynamicBody(position=(0.7, 2.1), angle=0.3, linearVelocity=(1.3, 0.9), angularVelocity=1.7)
    fixture = body.CreateCircleFixture(radius=1, pos=(0.1, 0.2), density=1, categoryBits=0xBEE1)
    world.continuousPhysics = False
    world.Step(0.02, 1, 1)
    (contact,) = world.contacts
    return {
        "position": _offset(body, 88, "2f", *body.position),
        "velocity": _offset(body, 88, "2f", *body.linearVelocity),
        "angle": _offset(body, 88, "f", body.angle),
        "spin": _offset(body, 88, "f", body.angularVelocity),
        "body": _offset(fixture, 64, "P", int(body.this)),
        "category": _offset(fixture, 64, "2H", 0xBEE1, 0xFFFF),
        "first_fixture": _offset(contact, 128, "P", int(contact.fixtureA.this)),
        "second_fixture": _offset(contact, 128, "P", int(contact.fixtureB.this)),
    }


def has_a_known_layout() -> bool:
    """Whether the installed Box2D is of the version whose memory we know. Ask before any look at that memory."""
    return str(sys.modules["Box2D"].__version__).startswith("2.3.")


@functools.cache
def find() -> dict[str, Any]:
    """The addresses of the functions, and the offsets of the members. Raises StaysInPython."""
    box2d = sys.modules["Box2D"]
    try:
        if not has_a_known_layout():
            raise LookupError("it is not of version 2.3")
        library = ctypes.CDLL(sys.modules["Box2D._Box2D"].__file__)
        functions = {name: ctypes.cast(library[symbol], ctypes.c_void_p).value for name, symbol in _FUNCTIONS.items()}
        return {**functions, **_members(box2d)}
    except (AttributeError, LookupError) as error:
        raise StaysInPython(f"Box2D {box2d.__version__} cannot be called from C++: {error}") from None


def _keeping_the_shape(original: Any) -> property:
    """The binding takes a shape from Python when a b2FixtureDef gets it, and never frees it.

    With this property, the shape stays Python's and the definition holds it. A fixture has its own copy.
    """

    def get_shape(self: Any) -> Any:
        view = original.fget(self)
        if view is not None:
            view._owner = vars(self).get("_shape")
        return view

    def set_shape(self: Any, shape: Any) -> None:
        is_pythons = getattr(shape, "thisown", False)
        original.fset(self, shape)
        self._shape = shape
        if is_pythons:
            shape.thisown = True

    return patches.Property(get_shape, set_shape)


def _with_own_listeners(original: Any) -> Any:
    """In box2d-py, which Gymnasium takes on Python 3.14, all worlds keep their listeners in one dict of the class.

    So `world.contactListener` reads what any world was given last. With this method, each has its own.
    """

    def set_data(self: Any, *arguments: Any) -> None:
        vars(self).setdefault("_b2World__data", {})
        original(self, *arguments)

    return set_data


def mend() -> list[patches.Lease]:
    find()  # first, since it refuses another version
    box2d = sys.modules["Box2D"]
    return [
        patches.replace(patches.Patch.BOX2D_SHAPES, box2d.b2FixtureDef, "shape", _keeping_the_shape),
        patches.replace(patches.Patch.BOX2D_LISTENERS, box2d.b2World, "_b2World__SetData", _with_own_listeners),
    ]
