"""Rollouts in which each env goes at its own pace. docs/architecture.md has the design."""
