"""What is measured on a beam, and how each kind of reading follows from the optics."""
