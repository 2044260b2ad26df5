"""One kick by itself, with no model: its tunes, each BPM's lines, and the BPMs that are faulty."""
