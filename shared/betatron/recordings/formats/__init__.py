"""A reader for each file format, whose `channels(source)` lists what a file holds."""
