"""The parts of a search over quantisations of a GGUF file."""
