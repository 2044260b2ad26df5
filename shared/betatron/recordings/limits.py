"""The smallest recording. The options of a job need it, so this imports nothing."""

MIN_TURNS = 64
