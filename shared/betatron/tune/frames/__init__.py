"""From a recording's turns to the spectrum of each frame."""
