"""GGUF files, which llama.cpp's own programs run and quantise."""
