"""asv's benchmark folder: the only code that runs inside a torch environment.

It runs on Python 3.7 and torch 1.0, and imports nothing from the rest of gradwatch. asv imports
every module here to discover benchmarks, and the host imports some too, so torch is imported
only inside functions.
"""
