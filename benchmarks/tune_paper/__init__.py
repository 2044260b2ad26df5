"""The tune paper's claims beside ours."""
