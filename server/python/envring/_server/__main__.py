"""The template that a server starts. Its socket is descriptor 3, and Build messages name its envs."""

from envring._server import template

template.run_for_server()
