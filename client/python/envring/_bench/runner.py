"""The process of one contender. It runs by path, so that it works where envring is not installed.

It prints its note as JSON when it is ready. Then for each line of input, a number of seconds, it
steps for that long and prints its steps/s, or a dict that has them as "rate".
"""

import contextlib
import importlib
import json
import os
import sys


def main() -> None:
    job = json.loads(sys.argv[1])
    if job["cores"] is not None:
        os.sched_setaffinity(0, job["cores"])
    sys.path.append(os.getcwd())  # for a user's own env
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what an env prints must not mix with the answers
    module, _, name = job["kind"].rpartition(":")
    make = getattr(importlib.import_module(module or "contenders"), name)
    with contextlib.contextmanager(make)(job["env"], job["num_envs"], **job["settings"]) as (run, note):
        print(json.dumps(note), file=answers, flush=True)
        for line in sys.stdin:
            print(json.dumps(run(float(line))), file=answers, flush=True)


if __name__ == "__main__":
    try:
        main()
    except Exception as error:
        # The last line of stderr is shown as the reason, and a traceback's last line may be only a note.
        sys.exit(f"{type(error).__name__}: {' '.join(str(error).split())}")
