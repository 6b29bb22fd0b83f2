"""The live view without Qt: session, inference worker, statistics, settings and snapshots."""
