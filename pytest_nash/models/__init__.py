"""T5 and BART behind one interface. Only this folder knows transformers' module names."""
