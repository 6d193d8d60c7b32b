"""The model families that can be pruned, behind one interface. Only this folder knows transformers' module names."""
