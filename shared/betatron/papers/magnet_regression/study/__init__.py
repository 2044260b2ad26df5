"""The magnet-error paper from start to finish, with its figures beside ours."""
