"""The program of an env's own Python. Its arguments are this folder and the link's numbers, as JSON."""

import json
import os
import struct
import sys
import traceback
import types


def main() -> None:
    folder, numbers = sys.argv[1], json.loads(sys.argv[2])
    del sys.argv[1:]
    # Stand-ins for the packages lead to this folder alone, and leave the search path as it is.
    for name in ("envring", "envring._shared", "envring._shared.foreign"):
        sys.modules[name] = package = types.ModuleType(name)
        package.__path__ = [folder]
    writes_bytecode, sys.dont_write_bytecode = not sys.dont_write_bytecode, True
    try:
        from envring._shared.foreign import serving
    except Exception as error:  # it needs NumPy, so this is the answer that it would have written
        failure = ["t", ["l", type(error).__name__], str(error), traceback.format_exc()]
        text = json.dumps(["t", False, failure]).encode()
        os.write(numbers["answers"], struct.pack("<QQ", len(text), 0) + text)
        return
    sys.dont_write_bytecode = not writes_bytecode
    for name in [name for name in sys.modules if name.split(".")[0] == "envring"]:
        del sys.modules[name]
    serving.serve(numbers)


if __name__ == "__main__":
    main()
