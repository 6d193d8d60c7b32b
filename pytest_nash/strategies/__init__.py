"""The built-in strategies that call the model many times. They see no model, and import no torch."""
