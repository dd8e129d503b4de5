"""Bunqueue, over HTTP and TCP. Its wire shapes end here."""
