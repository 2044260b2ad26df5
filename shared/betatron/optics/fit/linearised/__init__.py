"""The linearised problem, solved exactly in a time that grows only with the ring's length."""
