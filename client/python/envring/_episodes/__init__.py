"""envring.evaluate: a list of episodes, each on whichever env is free."""
