"""How any write goes from its preview, through a second click, to its outcome."""
