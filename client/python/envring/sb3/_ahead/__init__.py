"""SB3's on-policy algorithms, with rollouts in which each env goes at its own pace."""
