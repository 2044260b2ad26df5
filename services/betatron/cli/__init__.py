"""The `betatron` command, and the supervisor behind `betatron up`."""
