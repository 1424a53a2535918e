#!/bin/sh
# Trains and records with an unedited rl-zoo. Usage: zoo.sh [ENV [STEPS]]
set -e
env=${1:-CartPole-v1}
envring run -m rl_zoo3.train --algo ppo --env "$env" --vec-env subproc -n "${2:-100000}" -f logs
envring run -m rl_zoo3.record_video --algo ppo --env "$env" -n 200 -f logs -o videos
