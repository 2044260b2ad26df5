"""Twiss tables as people have them: read, completed, brought to the exits, and checked."""
