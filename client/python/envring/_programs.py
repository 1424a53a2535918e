"""Where the package's C++ programs are."""

import os

from envring import _client

SERVER = os.path.join(os.path.dirname(_client.__file__), "envring-server")
WORKER = os.path.join(os.path.dirname(_client.__file__), "envring-worker")
